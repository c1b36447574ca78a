name: topotecan-pairs
method: top-scoring-pairs
intended_use: Sensitivity of cell lines to topotecan, from the order of a few gene pairs
cohorts:
  training:
    expression: ${CONCORD_DATA}/nci60_genes/expression.parquet
    clinical: ${CONCORD_DATA}/nci60_genes/activity.csv
    outcome: {activity: Topotecan, sensitive: high}
