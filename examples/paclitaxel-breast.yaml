# Paclitaxel from the NCI-60 (Reinhold 2012), tuned on breast tumours (Hatzis 2011).
name: paclitaxel-breast
method: coxen-pcr
intended_use: Research on pathologic complete response to neoadjuvant paclitaxel, HG-U133A
cohorts:
  training:
    expression: ${CONCORD_DATA}/nci60_u133a/expression.parquet
    clinical: ${CONCORD_DATA}/nci60_u133a/activity.csv
    outcome: {activity: Paclitaxel, sensitive: high}
  tuning:
    expression: ${CONCORD_DATA}/breast_hatzis_discovery/expression.parquet
    clinical: ${CONCORD_DATA}/breast_hatzis_discovery/clinical.csv
    outcome: {response: pcr}
