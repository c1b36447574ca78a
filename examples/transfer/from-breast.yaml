# concord transfer examples/paclitaxel-concord.yaml examples/transfer/from-breast.yaml
# Data: Hatzis 2011, Chang 2003, Denkert 2009, Dyrskjot 2004. Hess-133 and the TNBC set are left
# out, as their patients are also in the discovery set.
original:
  discovery:
    expression: ${CONCORD_DATA}/breast_hatzis_discovery/expression.parquet
    map: &entrez
      file: ${CONCORD_DATA}/annotation/hgu133a_probes.csv
      from: probe
      to: entrez_id
  validation:
    expression: ${CONCORD_DATA}/breast_hatzis_validation/expression.parquet
    map: *entrez
  chang:
    expression: ${CONCORD_DATA}/breast_chang_docetaxel/expression.parquet
    repeats: mean  # Rows that share an Entrez id are probes of one gene.
others:
  ovarian:
    expression: ${CONCORD_DATA}/ovarian_gse14764/expression.parquet
  bladder:
    expression: ${CONCORD_DATA}/bladder_dyrskjot/expression.parquet
    map: *entrez
    clinical: ${CONCORD_DATA}/bladder_dyrskjot/clinical.csv
    where: {sample_type: Cancer}
