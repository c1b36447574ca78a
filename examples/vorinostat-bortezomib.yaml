# Train and lock the two components first. Data: NCI-60 (Reinhold 2012), NCI-ALMANAC (Holbeck 2017).
# ALMANAC's ComboScore measures synergy, not potency.
name: vorinostat-bortezomib
method: combination-regression
intended_use: Research on the synergy score, not the potency, of vorinostat with bortezomib in cell lines
components: [vorinostat-lines, bortezomib-lines]
params: {measures: synergy}
cohorts:
  training:
    expression: ${CONCORD_DATA}/nci60_u133a/expression.parquet
    clinical: ${CONCORD_DATA}/combinations/nci_almanac_comboscore.csv.gz
    where: {drug_a: Bortezomib, drug_b: Vorinostat}
    outcome: {activity: combo_score, sensitive: high}
