# Times one kind of kriging, and writes its means and variances. X is east, north and a covariate.
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name) read.table(file.path(arguments[1], name))
placed <- function(table) sp::SpatialPointsDataFrame(table[1:2], table[-(1:2)])
rows <- placed(cbind(read("X"), y = read("y")$V1))
queries <- placed(read("queries"))
suppressMessages(library(gstat))
given <- vgm(psill = 0.6, "Exp", range = 400, nugget = 0.05)

fitted <- function(formula) {
  model <- suppressWarnings(fit.variogram(variogram(formula, rows), vgm(c("Exp", "Sph"))))
  krige(formula, rows, queries, model, debug.level = 0)
}
recipes <- list(
  ordinary = function() krige(y ~ 1, rows, queries, given, debug.level = 0),
  universal = function() krige(y ~ V3, rows, queries, given, debug.level = 0),
  block = function() krige(y ~ 1, rows, queries, given, block = c(40, 40), debug.level = 0),
  fitted_ordinary = function() fitted(y ~ 1),
  fitted_universal = function() fitted(y ~ V3)
)

seconds <- system.time(found <- recipes[[arguments[2]]]())[["elapsed"]]
result <- rbind(found$var1.pred, found$var1.var)
write(sprintf("%.17g", result), file.path(arguments[1], "result"), ncolumns = 2)
cat(seconds)
