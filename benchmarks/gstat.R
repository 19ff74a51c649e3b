# Times gstat on the tables in a folder, and writes its means and variances there.
# "daily": X is east, north, day and a covariate. Each day is kriged alone, under one variogram.
# "cokriging": X is east, north and a second target, which is known at the queries too.
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name) read.table(file.path(arguments[1], name))
rows <- cbind(read("X"), y = read("y")$V1)
queries <- read("queries")
suppressMessages(library(gstat))
placed <- function(table) sp::SpatialPointsDataFrame(table[1:2], table[-(1:2)])

daily <- function() {
  rows$rest <- resid(lm(y ~ factor(V3) + V4, rows))
  bins <- variogram(rest ~ V3, placed(rows), dX = 0)
  start <- vgm(var(rows$rest) / 2, "Exp", max(bins$dist) / 2, min(bins$gamma) / 2)
  model <- fit.variogram(bins, start)
  result <- matrix(0, nrow(queries), 2)
  for (day in unique(queries$V3)) {
    wanted <- queries$V3 == day
    known <- placed(rows[rows$V3 == day, ])
    found <- krige(y ~ V4, known, placed(queries[wanted, ]), model, debug.level = 0)
    result[wanted, ] <- cbind(found$var1.pred, found$var1.var)
  }
  result
}

cokriging <- function() {
  everywhere <- placed(rbind(rows[names(queries)], queries))
  start <- fit.variogram(variogram(V3 ~ 1, everywhere), vgm(NA, "Sph", NA, NA))
  # The model is fitted where both are known, and then given all of the second.
  both <- gstat(gstat(NULL, "first", y ~ 1, placed(rows)), "second", V3 ~ 1, placed(rows))
  both <- fit.lmc(variogram(both), both, start, correct.diagonal = 1.01)
  both$data$second$data <- everywhere
  found <- predict(both, placed(queries), debug.level = 0)
  cbind(found$first.pred, found$first.var)
}

seconds <- system.time(result <- get(arguments[2])())[["elapsed"]]
write(t(result), file.path(arguments[1], "result"), ncolumns = 2)
cat(seconds)
