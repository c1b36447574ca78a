# Arguments: subjects, events, the treated arm's ratio, and one or more hazard ratios.
suppressMessages(library(rpact))
given <- as.numeric(commandArgs(trailingOnly = TRUE))
spent <- system.time(
  found <- getSimulationSurvival(
    alpha = 0.025, median2 = 24, hazardRatio = given[-(1:3)], directionUpper = FALSE,
    accrualTime = c(0, 24), maxNumberOfSubjects = given[1], plannedEvents = given[2],
    allocation1 = given[3], allocation2 = 1, maxNumberOfIterations = 10000, seed = 1
  )
)
seconds <- spent[["user.self"]] + spent[["sys.self"]]
cat("\n", found$overallReject[1], found$studyDuration[1], seconds, "\n")
