# Arguments: a folder with x.bin (doubles, sample by sample) and sets.txt, and the number of genes.
suppressMessages(library(GSVA))
given <- commandArgs(trailingOnly = TRUE)
setwd(given[1])
x <- matrix(readBin("x.bin", "double", file.size("x.bin") / 8), nrow = as.integer(given[2]))
dimnames(x) <- list(seq_len(nrow(x)) - 1, seq_len(ncol(x)))
sets <- strsplit(readLines("sets.txt"), " ")
names(sets) <- seq_along(sets)
spent <- system.time(
  scores <- gsva(x, sets, method = "ssgsea", ssgsea.norm = FALSE, verbose = FALSE, parallel.sz = 1)
)
writeBin(as.vector(scores), "scores.bin")
cat("\n", spent[["user.self"]] + spent[["sys.self"]], "\n")
