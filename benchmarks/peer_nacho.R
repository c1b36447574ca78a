# Rscript peer_nacho.R FOLDER: load and normalise the RCC files in FOLDER/rcc with NACHO.
# Writes each lane's QC to FOLDER/nacho.csv, and prints NACHO's version and the CPU seconds.
suppressMessages(library(NACHO))
folder <- commandArgs(TRUE)[1]
files <- data.frame(IDFILE = list.files(file.path(folder, "rcc")))
spent <- system.time(
  lanes <- suppressMessages(normalise(load_rcc(file.path(folder, "rcc"), files, "IDFILE"), remove_outliers = FALSE))
)
qc <- unique(as.data.frame(lanes$nacho)[, c("IDFILE", "FoV", "BD", "PCL", "LoD")])
write.csv(qc, file.path(folder, "nacho.csv"), row.names = FALSE)
cat(format(packageVersion("NACHO")), sum(spent[c("user.self", "sys.self")]), "\n")
