#' Take results into any model
#'
#' `completed()` gives plausible counts of calls, as if every window had been heard. `pool_fits()` fits a model
#' to each such data set, and pools the results by Rubin's rules. That is valid for effects of the columns that
#' the estimate is `by`; those of other columns are flattened.
#'
#' @param estimate From [estimate()].
#' @param m The number of data sets.
#' @param data From `completed()`, with any columns that you add.
#' @param model A function of one data set. It returns a fit from `lm()`, `glm()`, lme4, unmarked or anything
#'   else with `coef()` and `vcov()`; a data frame of `term`, `estimate` and `std_error`; or named numbers,
#'   whose intervals are then of these recordings alone.
#' @param level The probability that each interval holds.
#' @returns Data frames. `completed()` has `.imp`, `species`, the `by` columns, `windows` and `calls`.
#'   `pool_fits()` has a row for each `term`; `removable` is the share of its interval that more listening
#'   could remove.
#' @export
completed <- function(estimate, m = 20) estimate$completed(m)

#' @rdname completed
#' @export
pool_fits <- function(data, model, level = 0.9) {
  if (is.null(data$.imp)) fail("`data` has no column .imp: take it from completed().", "ValueError")
  fits <- lapply(split(data, data$.imp), function(one) cbind(.imp = one$.imp[1], terms_of(model(one))))
  verb("pool_fits")(do.call(rbind, unname(fits)), level = level)
}

terms_of <- function(fit) {
  if (is.data.frame(fit)) return(as.data.frame(fit))
  if (is.numeric(fit)) {
    return(data.frame(term = if (is.null(names(fit))) seq_along(fit) else names(fit), estimate = unname(fit)))
  }
  # unmarked's methods belong to S4 generics, which those of stats do not reach.
  from <- asNamespace(if (inherits(fit, "unmarkedFit")) "unmarked" else "stats")
  generic <- function(name) get(name, from)(fit)
  estimate <- if (inherits(fit, "merMod")) lme4::fixef(fit) else generic("coef")
  error <- sqrt(diag(as.matrix(generic("vcov"))))
  df <- if (inherits(fit, "lm")) stats::df.residual(fit) else Inf
  data.frame(term = names(estimate), estimate = unname(estimate), std_error = unname(error[seq_along(estimate)]), df = df)
}
