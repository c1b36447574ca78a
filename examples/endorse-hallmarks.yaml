# Selects among Hallmark gene sets (MSigDB; Liberzon 2015) instead of genes, with age beside them.
# METABRIC (Curtis 2012, Pereira 2016); deaths from other causes are censored.
name: endorse-hallmarks
method: endorse
intended_use: Research only. Risk of death from ER-positive, HER2-negative breast cancer without chemotherapy
seed: 0
params:
  gene_sets: ${CONCORD_DATA}/annotation/h.all.v7.0.symbols.gmt
  repeats: 10
cohorts:
  training:
    expression: ${CONCORD_DATA}/metabric_489/expression.parquet
    clinical: ${CONCORD_DATA}/metabric_489/clinical.csv
    where: {er_status: Positive, her2_status: Negative, chemotherapy: 0}
    outcome: {time: os_months, event: dss_event}
    covariates: [age_at_diagnosis]
