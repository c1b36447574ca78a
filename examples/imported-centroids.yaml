# The centroids are made up, to show the format.
# Data: METABRIC (Curtis 2012, Pereira 2016).
name: imported-centroids
method: imported-centroids
intended_use: An illustration of importing centroids; not for any patient
params:
  centroids: imported-centroids.csv
  centre: median
cohorts:
  reference:
    expression: ${CONCORD_DATA}/metabric_489/expression.parquet
