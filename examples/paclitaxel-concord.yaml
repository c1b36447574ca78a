# The three-way filter: markers must stay co-expressed in the NCI-60 (Reinhold 2012), in breast
# (Hatzis 2011) and in ovarian tumours (Denkert 2009). The last has Entrez ids, so probes are mapped.
name: paclitaxel-concord
method: coxen-pcr
intended_use: Research on paclitaxel response in ovarian cancer, with markers chosen in breast cancer too
cohorts:
  training:
    expression: ${CONCORD_DATA}/nci60_u133a/expression.parquet
    map: &entrez
      file: ${CONCORD_DATA}/annotation/hgu133a_probes.csv
      from: probe
      to: entrez_id
    clinical: ${CONCORD_DATA}/nci60_u133a/activity.csv
    outcome: {activity: Paclitaxel, sensitive: high}
  tuning:
    expression: ${CONCORD_DATA}/breast_hatzis_discovery/expression.parquet
    map: *entrez
    clinical: ${CONCORD_DATA}/breast_hatzis_discovery/clinical.csv
    outcome: {response: pcr}
  concordance:
    - expression: ${CONCORD_DATA}/ovarian_gse14764/expression.parquet
