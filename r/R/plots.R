#' @rdname results
#' @export
autoplot.calldensity <- function(object, ...) {
  switch(class(object)[1],
    calldensity_estimate = estimate_plot(object, ...),
    calldensity_richness = intervals(tidy(object, ...), object$by, "Species"),
    calldensity_comparison = {
      table <- tidy(object, ...)
      table <- table[table$term == "difference", ]
      table$pair <- paste(table[[object$column]], "-", table$reference)
      intervals(table, c("pair", setdiff(object$estimate$by, object$column)), paste("Difference in", object$quantity)) +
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
    calldensity_powerplan = {
      varied <- object$varied
      curves(tidy(object), varied[1], "estimate", varied[2], panels = varied[-(1:2)]) + ggplot2::geom_point() +
        ggplot2::ylim(0, 1) + ggplot2::labs(y = "Chance of detecting the change")
    },
    calldensity_surveyplan = curves(tidy(object), "answers", "estimate", NULL, panels = "term", scales = "free_y"),
    fail("This has no plot. Estimate first, or plot tidy() of it.", "TypeError")
  )
}

BLUE <- "#0072b2"
ORANGE <- "#d55e00"

# Python chooses the kind of plot and its table, so that both languages show the same thing.
estimate_plot <- function(object, kind = NULL, ...) {
  if (is.numeric(kind)) return(estimate_plot(object, level = kind, ...))
  figure <- wrapped(bridge()$figure)(object, kind, ...)
  table <- figure$table
  switch(figure$kind,
    presence = heat_map(figure),
    map = site_map(figure),
    hours = date_by_hour(figure, setdiff(object$by, figure$periods[1:2])),
    time = ,
    intervals = intervals(table, object$by, figure$label),
    posterior = ggplot2::ggplot(table, ggplot2::aes(.data$density)) +
      ggplot2::geom_histogram(bins = 60, fill = BLUE) + facets(table, object$by, "free") +
      ggplot2::labs(x = figure$label, y = "Posterior draws"),
    ggplot2::ggplot() + ggplot2::theme_void() +
      ggplot2::annotation_custom(grid::rasterGrob(wrapped(bridge()$picture)(object, c(7, 5), kind, ...)))
  )
}

in_order <- function(x) factor(x, unique(x))

shades <- function(label) {
  ggplot2::scale_fill_gradient(
    sub(" (", "\n(", label, fixed = TRUE), low = "#b7d4ea", high = "#08306b", na.value = "white", trans = "log10",
    labels = short
  )
}

# What was not heard: likely, unsettled, not recorded and unlikely.
marks <- function(figure, table, shapes, size) {
  kinds <- figure$findings[-1][seq_along(shapes)]
  if (any(table$finding %in% kinds)) list(
    ggplot2::geom_point(ggplot2::aes(shape = .data$finding), table[table$finding %in% kinds, ], colour = ORANGE, size = size),
    ggplot2::scale_shape_manual(NULL, values = stats::setNames(shapes, kinds))
  )
}

heat_map <- function(figure) {
  table <- figure$table
  for (name in c("species", "name", "band")) table[[name]] <- in_order(table[[name]])
  groups <- length(unique(table$group))
  turned <- groups > max(45, nlevels(table$species))
  axes <- if (turned) c("species", "name") else c("name", "species")
  bands <- if (turned) "band ~ ." else ". ~ band"
  small <- max(groups, nlevels(table$species)) > 32
  ggplot2::ggplot(table, ggplot2::aes(.data[[axes[1]]], .data[[axes[2]]])) +
    ggplot2::geom_tile(ggplot2::aes(fill = .data$density), colour = "grey88") + shades(figure$label) +
    marks(figure, table, c(16, 1, 4), if (small) 1.2 else 3) +
    list(if (any(table$band != "")) ggplot2::facet_grid(bands, scales = "free", space = "free")) +
    ggplot2::scale_y_discrete(limits = rev) + ggplot2::labs(x = NULL, y = NULL) + ggplot2::theme_minimal() +
    ggplot2::theme(
      axis.text = ggplot2::element_text(size = if (small) 6 else 9),
      axis.text.x = ggplot2::element_text(angle = 90, hjust = 1, vjust = 0.5)
    )
}

site_map <- function(figure) {
  table <- figure$table
  table$species <- in_order(table$species)
  if (diff(range(table$longitude)) > 180) table$longitude <- table$longitude %% 360
  heard <- !is.na(table$density)
  plot <- ggplot2::ggplot(table, ggplot2::aes(.data$longitude, .data$latitude)) + ggplot2::theme_bw() +
    ggplot2::coord_fixed(1 / cos(mean(table$latitude) * pi / 180)) + ggplot2::labs(x = "Longitude", y = "Latitude") +
    ggplot2::scale_x_continuous(n.breaks = 3, expand = c(0.15, 0)) + ggplot2::scale_y_continuous(expand = c(0.15, 0)) +
    ggplot2::theme(legend.position = "bottom", legend.box = "vertical")
  if (nlevels(table$species) > 12) {
    table$heard <- stats::ave(as.numeric(heard), table$group, FUN = sum)
    return(plot + ggplot2::geom_point(ggplot2::aes(fill = .data$heard), table[!duplicated(table$group), ], shape = 21, size = 3) +
      ggplot2::scale_fill_gradient("Species heard", low = "#b7d4ea", high = "#08306b"))
  }
  plot + ggplot2::geom_point(ggplot2::aes(fill = .data$density), table[heard, ], shape = 22, size = 3) +
    shades(figure$label) + marks(figure, table, c(16, 1, 4, 3), 2) + facets(table, NULL)
}

date_by_hour <- function(figure, panels) {
  table <- figure$table[figure$table$windows > 0, ]
  day <- figure$periods[2]
  days <- if (day == "week") 7 else 1
  table$across <- table[[day]] + days / 2
  table$up <- (table$hour - figure$first) %% 24 + figure$first + 0.5
  sun <- figure$sun
  lines <- if (nrow(sun)) {
    sun$day <- .Date(sun$day + 0.5)
    ggplot2::geom_line(ggplot2::aes(.data$day, .data$hour, linetype = .data$event), sun, colour = ORANGE, na.rm = TRUE)
  }
  ggplot2::ggplot(table) + facets(table, panels) + ggplot2::theme_classic() +
    ggplot2::geom_tile(ggplot2::aes(.data$across, .data$up, fill = .data$estimate), width = days, height = 1) + lines +
    ggplot2::scale_fill_viridis_c(sub(" (", "\n(", figure$label, fixed = TRUE), option = "cividis", trans = "sqrt") +
    ggplot2::scale_y_continuous(limits = figure$first + c(0, 24), breaks = seq(0, 36, 6), labels = function(x) x %% 24) +
    ggplot2::labs(x = NULL, y = "Local hour", linetype = NULL, caption = "White: not recorded")
}

short <- function(x) format(x, scientific = FALSE, drop0trailing = TRUE, trim = TRUE)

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
    if (own) labels <- c(labels, ggplot2::expand_limits(x = 0), ggplot2::scale_x_continuous(n.breaks = 3, labels = short))
  }
  shapes <- c("Heard" = 19, "No call heard" = 21)
  table$finding <- names(shapes)[1 + if (identical(table$term[1], "density") && !is.null(table$heard)) table$heard == 0 else 0]
  guide <- if (any(table$finding != "Heard")) "legend" else "none"
  ggplot2::ggplot(table, mapping) +
    ggplot2::geom_pointrange(ggplot2::aes(shape = .data$finding), size = 0.3, colour = BLUE, fill = "white", na.rm = TRUE) +
    ggplot2::scale_shape_manual(NULL, values = shapes, guide = guide) + panels + labels
}

curves <- function(table, x, y, by, geom = ggplot2::geom_line, panels = NULL, scales = "fixed") {
  plot <- ggplot2::ggplot(table, ggplot2::aes(.data[[x]], .data[[y]])) + facets(table, panels, scales)
  if (!length(by)) return(plot + geom(na.rm = TRUE))
  plot + geom(ggplot2::aes(colour = interaction(table[by], sep = ", ")), na.rm = TRUE) +
    ggplot2::labs(colour = paste(by, collapse = ", "))
}
