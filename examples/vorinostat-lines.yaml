# A component of vorinostat-bortezomib. Data: NCI-60 (Reinhold 2012).
name: vorinostat-lines
method: coxen-pcr
intended_use: Research on the sensitivity of cell lines to vorinostat, HG-U133A
cohorts:
  training:
    expression: ${CONCORD_DATA}/nci60_u133a/expression.parquet
    clinical: ${CONCORD_DATA}/nci60_u133a/activity.csv
    outcome: {activity: Vorinostat, sensitive: high}
