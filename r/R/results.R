#' Print, tabulate and plot a result
#'
#' `tidy()` gives a data frame with the columns that Python's has. `summary()` adds the methods paragraph to
#' the printout; for scores and reviews it is a data frame with a row for each species. `autoplot()` gives a
#' ggplot to build on, and `plot()` draws the Python package's own figure.
#'
#' `$` reaches everything else that the Python object has: `fit$checks()`, `review$clips()`, `scores$notes`.
#'
#' @param x,object A result of any verb.
#' @param name An attribute or a method.
#' @param pattern For the console's completion.
#' @param row.names,optional Not used.
#' @param ... Options of the Python method, such as `level` for `tidy()`, or `"calibration"` for `plot()`.
#' @returns See above. `print()` and `plot()` return `x` invisibly.
#' @name results
NULL

#' @importFrom generics tidy
#' @export
generics::tidy

#' @importFrom ggplot2 autoplot
#' @export
ggplot2::autoplot

has <- function(x, name) reticulate::py_has_attr(held(x), name)

#' @rdname results
#' @export
`$.calldensity` <- function(x, name) wrapped(builtin("getattr"))(x, name)

#' @rdname results
#' @importFrom utils .DollarNames
#' @export
.DollarNames.calldensity <- function(x, pattern = "") {
  grep(pattern, grep("^[^_]", reticulate::py_list_attributes(held(x)), value = TRUE), value = TRUE)
}

#' @rdname results
#' @export
format.calldensity <- function(x, ...) wrapped(bridge()$printout)(x)

#' @rdname results
#' @export
print.calldensity <- function(x, ...) {
  cat(format(x), "\n", sep = "")
  invisible(x)
}

#' @rdname results
#' @export
summary.calldensity <- function(object, ...) {
  if (has(object, "summary")) return(object$summary(...))
  methods <- if (has(object, "methods")) c("", "Methods:", strwrap(object$methods(), 100))
  structure(c(format(object), methods), class = "calldensity_summary")
}

#' @export
print.calldensity_summary <- function(x, ...) {
  writeLines(x)
  invisible(x)
}

#' @rdname results
#' @export
tidy.calldensity <- function(x, ...) {
  if (has(x, "tidy")) x$tidy(...) else if (has(x, "clips")) x$clips(...) else x$summary(...)
}

#' @rdname results
#' @export
as.data.frame.calldensity <- function(x, row.names = NULL, optional = FALSE, ...) tidy(x)

#' @rdname results
#' @export
plot.calldensity <- function(x, ...) {
  pixels <- wrapped(bridge()$picture)(x, grDevices::dev.size(), ...)
  grid::grid.newpage()
  grid::grid.raster(pixels)
  invisible(x)
}

#' @rdname results
#' @export
autoplot.calldensity <- function(object, ...) {
  switch(class(object)[1],
    calldensity_estimate = {
      table <- tidy(object, ...)
      intervals(table[table$term == "density", ], object$by, "Call density")
    },
    calldensity_richness = intervals(tidy(object, ...), object$estimate$by, "Species"),
    calldensity_comparison = {
      table <- tidy(object, ...)
      table <- table[table$term == "difference", ]
      table$pair <- paste(table[[object$column]], "-", table$reference)
      intervals(table, c("pair", setdiff(object$estimate$by, object$column)), "Difference in call density") +
        ggplot2::geom_vline(xintercept = 0, linetype = 2)
    },
    calldensity_regression = {
      table <- tidy(object, ...)
      several <- length(unique(table$species)) > 1
      if (several) table <- table[table$term %in% c(unlist(object$effects), "density"), ]
      intervals(table, c(if (several) "species", "term"), "Effect")
    },
    calldensity_thresholds = curves(tidy(object), "recall", "precision", object$estimate$by, ggplot2::geom_path),
    calldensity_evaluation = {
      table <- object$curve()
      curves(table, "recall", "precision", setdiff(names(table), c("species", "score", "precision", "recall")), ggplot2::geom_path)
    },
    calldensity_occurrence = curves(object$weekly(), "week", "estimate", "method", panels = object$by),
    calldensity_plan = curves(tidy(object), "clips", "width", "density"),
    calldensity_surveyplan = curves(tidy(object), "answers", "estimate", NULL, panels = "term", scales = "free_y"),
    fail("This has no plot. Estimate first, or plot tidy() of it.", "TypeError")
  )
}

facets <- function(table, columns, scales = "fixed") {
  columns <- c(if (length(unique(table$species)) > 1) "species", columns)
  if (length(columns)) ggplot2::facet_wrap(sprintf("`%s`", unique(columns)), scales = scales)
}

# A period runs along the x axis. Otherwise the first column runs down the side, and the rest make panels.
intervals <- function(table, by, what) {
  if (!is.null(table$conf_level)) what <- sprintf("%s, with %g%% interval", what, 100 * table$conf_level[1])
  periods <- c("hour", "from_sunrise", "from_sunset", "night", "date", "week", "month", "year")
  period <- utils::head(intersect(by, periods), 1)
  axis <- c(period, by, intersect("species", names(table)), "term")[1]
  # On one scale, the commonest species would flatten all the others.
  own <- axis != "species" && length(unique(table$species)) > 1 && !length(setdiff(by, axis))
  scales <- if (!own) "fixed" else if (length(period)) "free_y" else "free_x"
  panels <- facets(if (axis == "species") list() else table, setdiff(by, axis), scales)
  if (length(period)) {
    mapping <- ggplot2::aes(.data[[axis]], .data$estimate, ymin = .data$conf_low, ymax = .data$conf_high)
    along <- switch(axis, hour = "Local hour", from_sunrise = "Hours from sunrise", from_sunset = "Hours from sunset")
    labels <- list(ggplot2::labs(x = along, y = what), if (own) ggplot2::expand_limits(y = 0))
  } else {
    table[[axis]] <- as.factor(table[[axis]])
    mapping <- ggplot2::aes(.data$estimate, .data[[axis]], xmin = .data$conf_low, xmax = .data$conf_high)
    labels <- list(ggplot2::labs(x = what, y = NULL), ggplot2::scale_y_discrete(limits = rev))
    short <- function(x) format(x, scientific = FALSE, drop0trailing = TRUE, trim = TRUE)
    if (own) labels <- c(labels, ggplot2::expand_limits(x = 0), ggplot2::scale_x_continuous(n.breaks = 3, labels = short))
  }
  ggplot2::ggplot(table, mapping) + ggplot2::geom_pointrange(size = 0.3, na.rm = TRUE) + panels + labels
}

curves <- function(table, x, y, by, geom = ggplot2::geom_line, panels = NULL, scales = "fixed") {
  plot <- ggplot2::ggplot(table, ggplot2::aes(.data[[x]], .data[[y]])) + facets(table, panels, scales)
  if (!length(by)) return(plot + geom(na.rm = TRUE))
  plot + geom(ggplot2::aes(colour = interaction(table[by], sep = ", ")), na.rm = TRUE) +
    ggplot2::labs(colour = paste(by, collapse = ", "))
}
