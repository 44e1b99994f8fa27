# Extracted from test-verbs.R:36

# setup ------------------------------------------------------------------------
library(testthat)
test_env <- simulate_test_env(package = "calldensityr", path = "..")
attach(test_env, warn.conflicts = FALSE)

# test -------------------------------------------------------------------------
expect_output(print(fit), "s01")
expect_output(print(summary(fit)), "Methods:")
results <- list(
    fit, richness(fit), compare(fit), thresholds(fit), evaluate(review), occurrence(review, rng = 1),
    compare(list(a = fit, b = fit)), plan(scores, clips = c(20, 40), density = 0.1, species = "Pacific Wren", trials = 2),
    estimate_from_counts(c(1, 9), c(9, 1), c(0.9, 0.1))
  )
grDevices::pdf(NULL)
on.exit(grDevices::dev.off())
for (result in results) {
    expect_gt(nrow(tidy(result)), 0)
    expect_gt(nrow(ggplot2::layer_data(autoplot(result))), 0)
  }
