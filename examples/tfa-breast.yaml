# Train and lock the three components first. Data: Hatzis 2011.
name: tfa-breast
method: combination-independence
intended_use: Research on response to paclitaxel with fluorouracil and doxorubicin, HG-U133A
components: [paclitaxel-gem, fluorouracil-gem, doxorubicin-gem]
cohorts:
  tuning:
    expression: ${CONCORD_DATA}/breast_hatzis_discovery/expression.parquet
    clinical: ${CONCORD_DATA}/breast_hatzis_discovery/clinical.csv
    outcome: {response: pcr}
