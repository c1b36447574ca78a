# A component of tfa-breast. Data: NCI-60 (Reinhold 2012); Hatzis 2011, without its outcomes.
name: doxorubicin-gem
method: coxen-lda
intended_use: Research on sensitivity to doxorubicin in breast cancer, HG-U133A
cohorts:
  training:
    expression: ${CONCORD_DATA}/nci60_u133a/expression.parquet
    clinical: ${CONCORD_DATA}/nci60_u133a/activity.csv
    outcome: {activity: Doxorubicin, sensitive: high}
  reference:
    expression: ${CONCORD_DATA}/breast_hatzis_discovery/expression.parquet
