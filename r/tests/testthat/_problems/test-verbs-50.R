# Extracted from test-verbs.R:50

# setup ------------------------------------------------------------------------
library(testthat)
test_env <- simulate_test_env(package = "calldensityr", path = "..")
attach(test_env, warn.conflicts = FALSE)

# test -------------------------------------------------------------------------
survey_audio <- tempfile()
dir.create(file.path(survey_audio, "s01"), recursive = TRUE)
reticulate::import("soundfile")$write(file.path(survey_audio, spring$recordings$file[1]), numeric(6e5), 1000L)
save_review(draw(scores, 20, rng = 1), folder <- tempfile())
page <- listen(folder, audio = survey_audio, port = 0)
on.exit(page$stop())
expect_match(readLines(page$url, warn = FALSE), "<html", all = FALSE)
