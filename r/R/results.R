#' Print, tabulate and plot a result
#'
#' `tidy()` gives a data frame with the columns that Python's has. `summary()` adds the methods paragraph to
#' the printout; for scores and reviews it is a data frame with a row for each species. `autoplot()` gives a
#' ggplot to build on, of the same kind as the Python package's own figure, which `plot()` draws.
#'
#' `$` reaches everything else that the Python object has: `fit$checks()`, `review$clips()`, `scores$notes`.
#'
#' @param x,object A result of any verb.
#' @param name An attribute or a method.
#' @param pattern For the console's completion.
#' @param row.names,optional Not used.
#' @param ... Options of the Python method, such as `level` for `tidy()`, or `"map"` and
#'   `order = "habitat"` for `plot()` and `autoplot()`.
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
