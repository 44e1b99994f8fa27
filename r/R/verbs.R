#' Read a classifier's scores
#'
#' `read_scores()` reads the results of BirdNET, Perch, OpenSoundscape, HawkEars, WildTrax, Chirpity or
#' PAMGuard, or a plain table, with the recording effort behind them. `detect()` makes such results from audio.
#'
#' @param source A file, folder or pattern; a data frame with `score` and usually `file`, `start`, `end` and
#'   `species`; or a numeric vector.
#' @param recordings The audio folder, or a data frame or file of `file`, `duration` (seconds) and covariates;
#'   or a deployment sheet of `site`, `first_day`, `last_day` and `schedule`. Needed when low scores were left out, as BirdNET does.
#' @param site `"folder"`, a column's name, a regular expression with the site in brackets, or a table.
#' @param timezone The local zone, such as `"America/Vancouver"`. With it, times are read from file names.
#' @param place `c(latitude, longitude)`, or a table of them by site. With it, `by` and `scores$filter()` take
#'   `from_sunrise`, `from_sunset` and `sun`.
#' @param ... Further options: see [python_help()]. For `detect()`, those of the detector, such as `species`.
#' @param features A second classifier's results; the folder of a `detect()` run with `embeddings = TRUE`; or a
#'   table of `file`, `start` and numbers, which may stand in a matrix or list column.
#' @returns Scores: print them to check what was read. `scores$filter(hours = 4:8)` keeps a part.
#'   `detect()` gives a summary of the run; pass its folder to `read_scores()`.
#' @examplesIf nzchar(Sys.getenv("RETICULATE_PYTHON"))
#' survey <- example_survey()
#' read_scores(survey$results, recordings = survey$recordings, site = "folder", timezone = "UTC-7")
#' @export
read_scores <- function(source, recordings = NULL, site = NULL, timezone = NULL, place = NULL, ..., features = NULL) {
  if (is.numeric(source)) source <- as.array(source)
  if (is.data.frame(features)) features <- spread_vectors(features)
  verb("read_scores")(
    source,
    recordings = recordings, site = site, timezone = timezone, place = place, features = features, ...
  )
}

# Embeddings are usually one column that holds a matrix, or a list of vectors.
spread_vectors <- function(table) {
  columns <- Map(function(column, name) {
    if (!is.list(column) || is.data.frame(column)) return(if (is.matrix(column)) unclass(column) else column)
    if (length(unique(lengths(column))) > 1) fail(sprintf("The vectors in '%s' differ in length.", name), "ValueError")
    unname(do.call(rbind, column))
  }, table, names(table))
  data.frame(columns, check.names = FALSE)
}

#' @rdname read_scores
#' @param detector A detector's name, such as `"birdnet"`, `"gpl"` or `"energy"`.
#' @param audio A recording, or a folder of them.
#' @param out A folder for the results.
#' @param channel Counted from 1.
#' @param workers The number of processes. By default, one for each core.
#' @export
detect <- function(detector, audio, out, ..., channel = NULL, workers = NULL) {
  verb("detectors.detect")(verb("detectors.get")(detector, ...), audio, out, channel = channel, workers = workers)
}

#' Draw clips to listen to
#'
#' `draw()` starts a review. `draw_more()` adds a round, placed by the answers so far. `draw_top()` adds each
#' group's highest scores, and `draw_borderline()` clips to train a classifier on. `plan()` says beforehand
#' what the listening would buy.
#'
#' @param scores From [read_scores()]. `plan()` also takes a review, or for power a pilot's estimate.
#' @param review From `draw()` or [load_review()].
#' @param n,k Clips for each species; for `draw_top()`, for each species and group.
#' @param budget In place of `n`: answers in all, shared among the species and groups.
#' @param species Names, or `"all"`.
#' @param by The columns that make the groups, such as `"site"` or `c("site", "week")`.
#' @param rng A seed. `set.seed()` does not reach Python.
#' @param ... Further options: see [python_help()].
#' @returns A review, to [save_review()] and [listen()] to. `plan()` gives a [result][results].
#' @examplesIf nzchar(Sys.getenv("RETICULATE_PYTHON"))
#' survey <- example_survey()
#' scores <- read_scores(survey$results, recordings = survey$recordings, site = "folder")
#' draw(scores, budget = 60, by = "site", rng = 1)
#' @export
draw <- function(scores, n = NULL, budget = NULL, species = NULL, by = NULL, rng = NULL, ...) {
  verb("draw")(scores, n = n, budget = budget, species = species, by = by, rng = rng, ...)
}

#' @rdname draw
#' @export
draw_more <- function(review, n = NULL, budget = NULL, ...) verb("draw_more")(review, n = n, budget = budget, ...)

#' @rdname draw
#' @export
draw_top <- function(review, k = NULL, ...) verb("draw_top")(review, k = k, ...)

#' @rdname draw
#' @export
draw_borderline <- function(review, n = NULL, ...) verb("draw_borderline")(review, n = n, ...)

#' @rdname draw
#' @export
plan <- function(scores = NULL, ...) verb("plan")(scores, ...)

#' Answer a review's clips
#'
#' `listen()` serves a page on this computer, and returns at once. Each answer is saved in the folder, so
#' [load_review()] has it at any moment. `page$stop()` ends it. Without the page, fill in the `label` column
#' of `sheet()` with yes, no or unsure, and give it to `with_labels()`. `export_clips()` writes the clips as
#' audio files. `adopt_labels()` takes answers that you already have.
#'
#' A review never changes, so keep the one that is returned.
#'
#' @param folder Where the review was saved.
#' @param browser Open the page in a browser.
#' @param review A review. `adopt_labels()` also takes scores, and then starts one.
#' @param labels A data frame or a file. `adopt_labels()` also takes a review, or another tool's folder.
#' @param out A new folder.
#' @param ... Further options, such as `listener`, `budget` or `audio`: see [python_help()].
#' @returns `listen()` gives the page, `sheet()` a data frame, and `export_clips()` a summary. The others
#'   give a review.
#' @examplesIf nzchar(Sys.getenv("RETICULATE_PYTHON"))
#' survey <- example_survey()
#' review <- draw(read_scores(survey$results, recordings = survey$recordings), 20, rng = 1)
#' answers <- sheet(review)[1:3, ]
#' answers$label <- c("yes", "no", "unsure")
#' with_labels(review, answers)
#' @export
listen <- function(folder, ..., browser = interactive()) {
  page <- verb("listen")(folder, ...)
  if (browser) utils::browseURL(page$url)
  page
}

#' @rdname listen
#' @export
sheet <- function(review, ...) review$sheet(...)

#' @rdname listen
#' @export
with_labels <- function(review, labels, ...) review$with_labels(labels, ...)

#' @rdname listen
#' @export
export_clips <- function(review, out, ...) verb("export_clips")(review, out, ...)

#' @rdname listen
#' @export
adopt_labels <- function(review, labels, ...) verb("adopt_labels")(review, labels, ...)

#' Keep a review or an estimate
#'
#' Use these in place of `saveRDS()`, which cannot keep a Python object. Python and the command line open
#' the same files. They hold a factor's values as text, without the order of its levels.
#'
#' @param review,estimate What to save.
#' @param folder,path Where.
#' @param ... Further options: see [python_help()].
#' @returns The review or the estimate; invisibly, when saving.
#' @export
save_review <- function(review, folder) {
  review$save(folder)
  invisible(review)
}

#' @rdname save_review
#' @export
load_review <- function(folder, ...) verb("load_review")(folder, ...)

#' @rdname save_review
#' @export
save_estimate <- function(estimate, path) {
  estimate$save(path)
  invisible(estimate)
}

#' @rdname save_review
#' @export
load_estimate <- function(path) verb("load_estimate")(path)

#' Estimate call density
#'
#' Call density is the share of the analysed windows that hold a call. `with_covariates()` adds columns to
#' estimate by. `estimate_from_counts()` is the method of Navine et al. (2024), from a table of score bins.
#'
#' @inheritParams draw
#' @param level The probability that each interval holds: 0.9 unless told.
#' @param table A data frame or a file, keyed by `file` or `site`.
#' @param yes,no,weights For each bin, from the lowest scores: the answers, and its share of the windows.
#' @returns An estimate: see [results] and [presence()]. `with_covariates()` gives a review.
#' @examplesIf nzchar(Sys.getenv("RETICULATE_PYTHON"))
#' fit <- estimate_from_counts(yes = c(1, 20, 45), no = c(49, 30, 5), weights = c(0.9, 0.08, 0.02), rng = 1)
#' tidy(fit)
#' @export
estimate <- function(review, by = NULL, level = NULL, rng = NULL, ...) {
  verb("estimate")(review, by = by, level = level, rng = rng, ...)
}

#' @rdname estimate
#' @export
with_covariates <- function(review, table, ...) review$with_covariates(table, ...)

#' @rdname estimate
#' @export
estimate_from_counts <- function(yes, no, weights, ...) {
  verb("estimate_from_counts")(as.array(yes), as.array(no), as.array(weights), ...)
}

#' What follows from an estimate
#'
#' * `presence()`: for each species and group, heard or not, and the probability of any call.
#' * `richness()`: the number of species in each group.
#' * `detection_history()`: the most probable detections, with the effort, by site and period.
#' * `compare()`: differences and ratios between groups.
#' * `thresholds()`: precision and recall at each score.
#' * `probabilities()`: every window, with the probability that it holds a call. `probability_chunks()` gives
#'   a function that returns the next part of that table, and at the end `NULL`.
#' * `sensitivity()`: the estimates under other priors. `fit_check()`: what was seen, beside what the model expects.
#' * `methods_text()`: a paragraph for a methods section.
#' * `wide()`: a row for each group and a column for each species, of `"estimate"`, `"probability"` or `"heard"`.
#' * `report()`: one HTML file with plots, checks and methods. With `species` and `site`, a statement to sign.
#'
#' @param estimate From [estimate()]. `compare()` also takes a named list of them.
#' @param out An `.html` file, or with `coordinates` a `.geojson` one.
#' @param ... Further options, such as `reference` or `precision`: see [python_help()].
#' @returns `richness()`, `compare()` and `thresholds()` give [results], `methods_text()` and `report()` a string,
#'   and the others data frames.
#' @export
presence <- function(estimate, ...) estimate$presence(...)

#' @rdname presence
#' @export
richness <- function(estimate, ...) verb("richness")(estimate, ...)

#' @rdname presence
#' @export
detection_history <- function(estimate, ...) verb("detection_history")(estimate, ...)

#' @rdname presence
#' @export
compare <- function(estimate, ...) verb("compare")(estimate, ...)

#' @rdname presence
#' @export
thresholds <- function(estimate, ...) verb("thresholds")(estimate, ...)

#' @rdname presence
#' @export
probabilities <- function(estimate, ...) verb("probabilities")(estimate, ...)

#' @rdname presence
#' @export
probability_chunks <- function(estimate, ...) verb("probability_chunks")(estimate, ...)

#' @rdname presence
#' @export
sensitivity <- function(estimate) estimate$sensitivity()

#' @rdname presence
#' @export
fit_check <- function(estimate) estimate$fit_check()

#' @rdname presence
#' @export
wide <- function(estimate, ...) estimate$wide(...)

#' @rdname presence
#' @export
methods_text <- function(estimate) estimate$methods()

#' @rdname presence
#' @export
report <- function(estimate, out, ...) verb("report")(estimate, out, ...)

#' Verified records
#'
#' The calls that listeners confirmed, under Darwin Core's headings.
#'
#' @param review A review with answers.
#' @param out A file to write: `.zip` for a Darwin Core archive with the sampling events, `.geojson`, or a table.
#' @param coordinates The degrees to round them to, such as `0.1`; `"exact"`; or `"withheld"`. With `out` you must
#'   choose.
#' @param ... Further options, such as `listeners` or `scientific`: see [python_help()].
#' @returns A data frame with a row for each verified call; invisibly, with `out`.
#' @export
records <- function(review, out = NULL, coordinates = NULL, ...) {
  table <- verb("records")(review, out = out, coordinates = coordinates, ...)
  if (is.null(out)) table else invisible(table)
}

#' Effects, seasons and a classifier's quality
#'
#' `regression()` tests whether calling differs by treatment, elevation or year; it needs the `bayes` extra
#' (see [calldensityr-package]). `occurrence()` dates the start, peak and end of each season, and its `$dates()`
#' are the first and last. `evaluate()` gives average precision and ROC-AUC.
#'
#' @param review A review. `occurrence()` also takes scores or an estimate by date, and `evaluate()` a data frame of `score` and
#'   `label`.
#' @param formula Without a response, such as `~ treatment + (1 | site)`.
#' @param ... Further options, such as `by`: see [python_help()]. Those of `regression()` are under
#'   `"bayes.fit"`.
#' @returns A [result][results].
#' @export
regression <- function(review, formula, ...) verb("bayes.fit")(review, formula, ...)

#' @rdname regression
#' @export
occurrence <- function(review, ...) verb("occurrence")(review, ...)

#' @rdname regression
#' @export
evaluate <- function(review, ...) verb("evaluate")(review, ...)

#' Priors from your own fully annotated surveys
#'
#' @param surveys A list of pairs, each a list of a survey's scores and its annotations.
#' @param ... Other options: see `python_help("learn_priors")`.
#' @returns Priors, for `estimate(priors = )`.
#' @export
learn_priors <- function(surveys, ...) verb("learn_priors")(surveys, ...)
