test_that("a model is pooled over completed data", {
  data <- completed(fit, 5)
  pooled <- pool_fits(data, function(one) lm(calls ~ 1, one))
  expect_equal(pooled$estimate, mean(data$calls))
  expect_true(pooled$removable > 0 && pooled$removable < 1)
  expect_equal(pool_fits(data, function(one) c(most = max(one$calls)))$removable, 1)
  expect_error(pool_fits(tidy(fit), identity), "completed")
})

test_that("power is planned with a pilot and without, and drawn", {
  power <- plan(fit, sites = c(6, 12), days = 4, years = 2, change = -0.5, trials = 2, rng = 1)
  expect_equal(ggplot2::layer_data(autoplot(power))$y, tidy(power)$estimate)
  assumed <- plan(sites = 6, days = 4, years = 2, change = -0.5, density = 0.1, occupancy = 1, trials = 2, rng = 1)
  expect_identical(tidy(assumed)$term, "power")
  expect_match(autoplot(compare(richness(fit)))$labels$x, "richness")
})
