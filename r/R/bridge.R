# R's half of the bridge. Python's is inst/python/calldensity_bridge.py.

state <- new.env()

.onLoad <- function(libname, pkgname) {
  source <- normalizePath(system.file("source", package = pkgname), winslash = "/", mustWork = FALSE)
  extras <- paste(getOption("calldensity.extras"), collapse = ",")
  name <- if (nzchar(extras)) sprintf("calldensity[%s]", extras) else "calldensity"
  url <- paste0("file:///", utils::URLencode(sub("^/", "", source)))
  reticulate::py_require(paste(name, "@", url), python_version = ">=3.11")
}

bridge <- function() {
  if (is.null(state$bridge)) {
    # reticulate takes a requirement that is given by its path for a missing one. The real check is below.
    withCallingHandlers(tryCatch(reticulate::py_config(), error = no_python), warning = function(warning) {
      if (grepl("py_require.*calldensity", conditionMessage(warning))) invokeRestart("muffleWarning")
    })
    if (!reticulate::py_module_available("calldensity")) {
      fail(sprintf(
        "calldensity is not installed in %s. Install it there, or restart R and first run %s.",
        reticulate::py_exe(), "Sys.setenv(RETICULATE_PYTHON = \"managed\")"
      ), "ImportError")
    }
    folder <- system.file("python", package = "calldensityr")
    state$bridge <- reticulate::import_from_path("calldensity_bridge", folder, convert = FALSE)
  }
  state$bridge
}

no_python <- function(error) {
  fail(paste(
    "Python could not be set up, which needs the internet on first use. Or install calldensity in a Python of your",
    "own, restart R and first run Sys.setenv(RETICULATE_PYTHON = \"path/to/python\").\nreticulate said:",
    conditionMessage(error)
  ), "ImportError")
}

fail <- function(message, type) {
  stop(errorCondition(message, class = "calldensity_error", type = type))
}

# An R function that calls a Python one. A NULL option is left out, so that Python's default holds.
wrapped <- function(target, levels = list()) {
  function(...) {
    given <- list(...)
    named <- if (is.null(names(given))) logical(length(given)) else nzchar(names(given))
    options <- Filter(Negate(is.null), given[named])
    reply <- reticulate::py_to_r(bridge()$call(
      target, lapply(unname(given[!named]), to_python), reticulate::py_dict(
        as.list(names(options)), lapply(unname(options), to_python)
      )
    ))
    for (text in reply$warnings) warning(warningCondition(text, class = "calldensity_warning"))
    if (!is.null(reply$error)) fail(reply$error, reply$type)
    value <- from_python(reply$value, utils::modifyList(levels, factors_in(given)))
    if (is.null(value)) invisible(NULL) else value
  }
}

verb <- function(name) wrapped(bridge()$find(name))

builtin <- function(name) reticulate::import_builtins(convert = FALSE)[[name]]

# Python keeps groups as text, so each result remembers the factors that went into it, by column.
factors_in <- function(x) {
  if (inherits(x, "calldensity")) return(.subset2(x, "levels"))
  if (is.data.frame(x)) return(lapply(Filter(is.factor, as.list(x)), `[`, 0))
  if (!is.list(x) || is.object(x)) return(list())
  Reduce(utils::modifyList, lapply(x, factors_in), list())
}

held <- function(x) {
  object <- .subset2(x, "python")
  if (reticulate::py_is_null_xptr(object)) {
    fail(paste(
      "This object is from an earlier R session, and saveRDS() cannot keep it.",
      "Use save_review() and load_review(), or save_estimate() and load_estimate()."
    ), "ValueError")
  }
  object
}

to_python <- function(x) {
  if (inherits(x, "calldensity")) return(held(x))
  if (is.null(x) || is.function(x) || reticulate::is_py_object(x)) return(x)
  if (inherits(x, "formula")) return(deparse1(x))
  if (is.data.frame(x)) return(bridge()$table(as.list(names(x)), unname(Map(pack_column, x, names(x)))))
  if (is.numeric(x) && is.array(x)) return(bridge()$array(as_bytes(x), as.list(dim(x))))
  if (is.factor(x) || inherits(x, c("Date", "POSIXt"))) x <- stats::setNames(as.character(x), names(x))
  if (!is.null(names(x))) return(lapply(as.list(x), to_python))
  if (is.list(x)) return(lapply(x, to_python))
  if (length(x) != 1) return(reticulate::tuple(lapply(x, to_python)))
  if (is.na(x)) fail("An option is NA. Give it a value, or leave it out.", "ValueError")
  # R writes 200 as a double. Python takes an integer wherever it takes a float, but not the reverse.
  if (is.double(x) && is.finite(x) && x == round(x)) builtin("int")(x) else as.vector(x)
}

as_bytes <- function(x) writeBin(as.double(x), raw())

pack_column <- function(x, name) {
  if ((is.list(x) && !inherits(x, "POSIXlt")) || NCOL(x) > 1) {
    fail(sprintf("The column '%s' holds a list or a matrix. Unnest it, or leave it out.", name), "TypeError")
  }
  if (is.character(x) || is.factor(x)) {
    levels <- if (is.factor(x)) levels(x) else unique(x)
    levels <- levels[!is.na(levels)]
    return(list(
      kind = if (is.factor(x)) "factor" else "text", bytes = as_bytes(match(x, levels)),
      levels = as.list(enc2utf8(levels)), ordered = is.ordered(x)
    ))
  }
  if (inherits(x, "POSIXt")) {
    zones <- c(attr(x, "tzone")[1], Sys.getenv("TZ"))
    zone <- if (any(nzchar(zones))) zones[nzchar(zones)][1] else Sys.timezone()
    return(list(kind = "time", bytes = as_bytes(as.POSIXct(x)), zone = zone))
  }
  if (inherits(x, "difftime")) x <- as.double(x, units = "secs")
  kind <- if (inherits(x, "Date")) "date" else switch(typeof(x), logical = "boolean", integer = "integer", "double")
  list(kind = kind, bytes = as_bytes(x))
}

from_python <- function(packed, levels) {
  if (!is.null(packed$bytes)) {
    numbers <- readBin(packed$bytes, "double", length(packed$bytes) / 8)
    numbers[is.nan(numbers)] <- NA
  }
  words <- function() c(NA, as.character(packed$levels))[numbers + 2]
  object <- function() reticulate::py_get_attr(reticulate::r_to_py(packed$held), "value")
  switch(packed$kind,
    plain = packed$value,
    double = numbers,
    integer = if (all(abs(numbers) <= .Machine$integer.max, na.rm = TRUE)) as.integer(numbers) else numbers,
    boolean = as.logical(numbers),
    text = words(),
    factor = factor(words(), as.character(packed$levels), ordered = packed$ordered),
    date = .Date(numbers),
    time = .POSIXct(numbers, packed$zone),
    duration = .difftime(numbers, "secs"),
    array = if (length(packed$shape) > 1) array(numbers, unlist(packed$shape)) else numbers,
    list = stats::setNames(lapply(packed$items, from_python, levels), unlist(packed$names)),
    table = {
      columns <- stats::setNames(lapply(packed$columns, from_python, levels), unlist(packed$names))
      for (name in intersect(names(levels), names(columns))) {
        columns[[name]] <- as_factor(columns[[name]], levels[[name]])
      }
      list2DF(columns, packed$rows)
    },
    `function` = wrapped(object(), levels),
    object = structure(
      list(python = object(), levels = levels),
      class = c(paste0("calldensity_", tolower(packed$class)), "calldensity")
    )
  )
}

as_factor <- function(column, model) {
  restored <- factor(as.character(column), levels(model), ordered = is.ordered(model))
  if (identical(is.na(restored), is.na(column))) restored else column
}
