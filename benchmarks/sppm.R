# Times ppmSuite's spatial product partition model on the tables in a folder, and writes there the
# mean and std of its predictive draws. It takes no covariate, so it gets least squares residuals.
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
X <- as.matrix(read.table("X"))
y <- read.table("y")[[1]]
queries <- as.matrix(read.table("queries"))
line <- lm.fit(cbind(1, X[, -(1:2)]), y)
places <- scale(X[, 1:2])
asked <- scale(queries[, 1:2], attr(places, "scaled:center"), attr(places, "scaled:scale"))
# Its priors on standard deviations are uniform, and must reach past the residuals'.
priors <- c(0, 100^2, rep(3 * sd(line$residuals), 2))
set.seed(1)
seconds <- system.time(capture.output(
  fit <- ppmSuite::sppm(line$residuals, places, asked, as.integer(arguments[2]), modelPriors = priors)
))[["elapsed"]]
trend <- cbind(1, queries[, -(1:2)]) %*% line$coefficients
result <- cbind(trend + colMeans(fit$ppred), apply(fit$ppred, 2, sd))
write.table(result, "result", row.names = FALSE, col.names = FALSE)
cat(seconds)
