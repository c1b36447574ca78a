# NCI-60 expression and activity: NCI CellMiner (Reinhold 2012) and NCI DTP.
name: topotecan-mipp
method: mipp
intended_use: Research on which cell lines topotecan inhibits, from about ten genes
seed: 0
params:
  filter: sam       # or lpe, t
  classifier: lda   # or qda, logistic, svm
cohorts:
  training:
    expression: ${CONCORD_DATA}/nci60_genes/expression.parquet
    clinical: ${CONCORD_DATA}/nci60_genes/activity.csv
    outcome: {activity: Topotecan, sensitive: high}
