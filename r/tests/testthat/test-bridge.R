through_python <- wrapped(reticulate::py_eval("lambda x: x", convert = FALSE))

test_that("a data frame comes back as it went", {
  table <- data.frame(
    text = c("M\u00e9sange", NA, "NA"), number = c(0.1, NA, -Inf), count = c(1L, NA, 3L), flag = c(TRUE, NA, FALSE),
    habitat = factor(c("wet", NA, "dry"), c("wet", "unused", "dry")),
    size = ordered(c("small", "large", "small"), c("small", "large")),
    date = as.Date(c("2024-03-10", NA, "1969-12-31")),
    time = as.POSIXct(c("2024-03-10 01:59:59.25", NA, "2024-03-10 03:00:00"), tz = "America/Vancouver")
  )
  for (rows in list(1:3, 1L)) expect_identical(through_python(table[rows, ]), table[rows, ])
  expect_identical(dim(through_python(table[0, ])), c(0L, 8L))
  # Not through the levels that results remember.
  expect_identical(from_python(reticulate::py_to_r(bridge()$pack(to_python(table))), list()), table)
})

test_that("Python sees the same instant and zone", {
  first <- wrapped(reticulate::py_eval("lambda table: table['time'][0].isoformat()", convert = FALSE))
  time <- as.POSIXct("2024-07-01 06:00", tz = "America/Vancouver")
  expect_identical(first(data.frame(time)), "2024-07-01T06:00:00-07:00")
  for (offset in c("-07:00", "+05:30")) {
    code <- sprintf("lambda: pd.DataFrame({'time': [pd.Timestamp('2024-07-01T06:00%s')]})", offset)
    time <- wrapped(reticulate::py_eval(code, convert = FALSE))()$time
    expect_identical(format(time, "%H:%M %z"), paste("06:00", sub(":", "", offset)))
  }
})

test_that("options are written as R users write them", {
  shown <- wrapped(reticulate::py_eval("lambda **options: repr(options)", convert = FALSE))
  expect_identical(
    shown(n = 200, rng = 3e9, level = 0.9, by = c("a", "b"), columns = c(score = "p"), skipped = NULL),
    "{'n': 200, 'rng': 3000000000, 'level': 0.9, 'by': ('a', 'b'), 'columns': {'score': 'p'}}"
  )
  expect_identical(shown(f = ~ a + (1 | b), day = as.Date("2024-05-01")), "{'f': '~a + (1 | b)', 'day': '2024-05-01'}")
  expect_error(shown(by = NA), "NA", class = "calldensity_error")
})

test_that("errors and warnings are conditions with the package's message", {
  expect_error(draw(scores, 10, species = "Dodo"), "Dodo", class = "calldensity_error")
  expect_error(estimate(review, levle = 0.5), "levle", class = "calldensity_error")
  expect_error(read_scores(data.frame(score = I(list(1, 2)))), "Unnest", class = "calldensity_error")
  expect_warning(wrapped(reticulate::import("warnings")$warn)("take care"), "take care", class = "calldensity_warning")
  expect_error(tidy(unserialize(serialize(fit, NULL))), "save_estimate", class = "calldensity_error")
})

test_that("every Python verb is here", {
  verbs <- python("[name for name in cd.__all__ if inspect.isfunction(getattr(cd, name))]")
  expect_identical(setdiff(verbs, getNamespaceExports("calldensityr")), character())
})
