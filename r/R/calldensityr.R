#' Call density from classifier scores and a little listening
#'
#' The main path is [read_scores()], [draw()], [listen()] and [estimate()].
#' `vignette("calldensityr")` follows it from a BirdNET folder to an occupancy model.
#'
#' @section Python:
#' The statistics run in the Python package calldensity, which this package includes. On first use,
#' reticulate fetches a Python and the libraries that it needs. To use an environment of your own that has
#' calldensity, set `RETICULATE_PYTHON` to its `python`.
#'
#' [regression()] and some detectors need more libraries. Ask for them before the package is loaded, as in
#' `options(calldensity.extras = c("bayes", "birdnet"))`.
#'
#' @section Conditions:
#' Bad input raises an error of class `calldensity_error`, and warnings have the class `calldensity_warning`.
#'
#' @importFrom ggplot2 .data
#' @keywords internal
"_PACKAGE"

#' Any Python function, and its options
#'
#' Every verb passes `...` to the Python function of its name. `python_help()` prints all of that function's
#' options. `python_function()` gives any function of the Python package as an R function.
#'
#' Write `TRUE` for Python's `True`, `NULL` for `None`, `c("a", "b")` for a list, and `c(a = "b")` or a named
#' list for a dictionary. Whole numbers need no `L`.
#'
#' @param name A name in the Python package, such as `"draw"` or `"simulations.study"`.
#' @returns `python_function()` gives a function, and `python_help()` its text, invisibly.
#' @examplesIf nzchar(Sys.getenv("RETICULATE_PYTHON"))
#' python_help("draw_top")
#' python_function("detectors.names")()
#' @export
python_function <- function(name) wrapped(bridge()$find)(name)

#' @rdname python_function
#' @export
python_help <- function(name) {
  text <- wrapped(bridge()$describe)(name)
  cat(text, "\n", sep = "")
  invisible(text)
}

#' A generated survey to practise on
#'
#' Writes BirdNET results, cut at 0.1, for two species and a ten-minute recording at each site in each week.
#'
#' @param sites,weeks The size of the survey.
#' @returns A list. `results` is the folder, `recordings` a data frame of `file`, `duration` and `habitat`,
#'   and `truth` a data frame of every window. `answer(review)` stands in for a listener: it gives the review
#'   with its sheet filled in from the truth.
#' @examples
#' survey <- example_survey()
#' head(survey$recordings)
#' @export
example_survey <- function(sites = 4, weeks = 2) {
  species <- c("Pacific Wren" = "Troglodytes pacificus", "Varied Thrush" = "Ixoreus naevius")
  visits <- expand.grid(site = seq_len(sites), week = seq_len(weeks))
  recordings <- data.frame(
    file = sprintf("s%02d/S4A_%s_060000.wav", visits$site, format(as.Date("2024-05-01") + 7 * visits$week, "%Y%m%d")),
    duration = 600,
    habitat = factor(ifelse(visits$site %% 2 == 1, "old growth", "clearcut"), c("old growth", "clearcut"))
  )
  truth <- expand.grid(
    start = seq(0, 597, 3), file = recordings$file, species = names(species),
    stringsAsFactors = FALSE, KEEP.OUT.ATTRS = FALSE
  )
  # The wren lives at three sites in four and the thrush at two. Each sings in most weeks there.
  occupied <- c(visits$site %% 4 != 0, visits$site %% 2 == 1)
  density <- occupied * (stats::runif(length(occupied)) < 0.7) * stats::runif(length(occupied), 0.05, 0.3)
  truth$label <- stats::runif(nrow(truth)) < rep(density, each = 200)
  truth$score <- round(stats::plogis(stats::rnorm(nrow(truth), ifelse(truth$label, 0.3, -4.5), 1.3)), 4)

  results <- tempfile("birdnet-")
  for (file in recordings$file) {
    rows <- truth[truth$file == file & truth$score >= 0.1, ]
    table <- data.frame(rows$start, rows$start + 3, unname(species[rows$species]), rows$species, rows$score, rows$file)
    names(table) <- c("Start (s)", "End (s)", "Scientific name", "Common name", "Confidence", "File")
    path <- file.path(results, sub("wav$", "BirdNET.results.csv", file))
    dir.create(dirname(path), showWarnings = FALSE, recursive = TRUE)
    utils::write.csv(table, path, row.names = FALSE, quote = FALSE)
  }
  answer <- function(review) {
    clips <- sheet(review)[c("clip", "species", "file", "start")]
    with_labels(review, merge(clips, truth)[c("clip", "label")])
  }
  list(results = results, recordings = recordings, truth = truth, answer = answer)
}
