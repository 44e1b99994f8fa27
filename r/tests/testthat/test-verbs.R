test_that("the clips and the numbers are Python's", {
  recordings <- tempfile(fileext = ".csv")
  write.csv(spring$recordings, recordings, row.names = FALSE)
  save_review(review, folder <- tempfile())
  direct <- python("lambda results, recordings, folder: [
    cd.draw(
      cd.read_scores(results, recordings=recordings, site='folder', timezone='America/Vancouver', clock='UTC-7'),
      120, species='Pacific Wren', by='site', rng=1,
    ).clips()['clip'].tolist(),
    cd.estimate(cd.load_review(folder), by='site', rng=1).tidy().to_dict('list'),
  ]")(spring$results, recordings, folder)
  expect_identical(review$clips()$clip, direct[[1]])
  expect_equal(as.list(tidy(fit)), direct[[2]], tolerance = 1e-12)
})

test_that("results keep factors, dates and zones", {
  table <- tidy(estimate(review, by = c("habitat", "week"), rng = 1))
  expect_identical(levels(table$habitat), c("old growth", "clearcut"))
  expect_identical(sort(unique(table$week)), as.Date(c("2024-05-06", "2024-05-13")))
  expect_identical(min(scores$blocks$time), as.POSIXct("2024-05-08 06:00", tz = "America/Vancouver"))
  expect_identical(summary(scores$filter(dates = as.Date(c("2024-05-08", "2024-05-09"))))$windows, c(800L, 800L))
})

test_that("results print, summarise and plot", {
  expect_output(print(fit), "s01")
  expect_output(print(summary(fit)), "Methods:")
  results <- list(
    fit, richness(fit), compare(fit), thresholds(fit), evaluate(review), occurrence(review, rng = 1),
    compare(list(a = fit, b = fit)), plan(scores, clips = c(20, 40), density = 0.1, species = "Pacific Wren", trials = 2),
    estimate_from_counts(c(1, 9), c(9, 1), c(0.9, 0.1))
  )
  grDevices::pdf(NULL)
  on.exit(grDevices::dev.off())
  for (result in results) {
    expect_gt(nrow(tidy(result)), 0)
    expect_gt(nrow(ggplot2::layer_data(autoplot(result))), 0)
  }
  expect_equal(ggplot2::layer_data(autoplot(fit))$xmax, tidy(fit)$conf_high)
  plot(fit, "calibration")
  expect_match(grid::grid.ls(print = FALSE)$name, "rastergrob")
})

test_that("the listening page answers while R does something else", {
  survey_audio <- tempfile()
  dir.create(file.path(survey_audio, "s01"), recursive = TRUE)
  reticulate::import("soundfile")$write(file.path(survey_audio, spring$recordings$file[1]), numeric(6e5), 1000L)
  save_review(draw(scores, 20, rng = 1), folder <- tempfile())
  page <- listen(folder, audio = survey_audio, port = 0)
  on.exit(page$stop())
  fetch <- "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1], timeout=30).read())"
  expect_match(system2(reticulate::py_exe(), shQuote(c("-c", fetch, page$url)), stdout = TRUE), "<html")
})

test_that("the survey package gets the same means from the same weights", {
  skip_if_not_installed("survey")
  clips <- transform(review$clips(), call = as.numeric(label == "yes"))
  weighted <- survey::svymean(~call, survey::svydesign(~1, probs = ~inclusion, data = clips))
  expect_equal(fit$checks()$weighted_mean, coef(weighted)[[1]], tolerance = 1e-9)

  # As its prior vanishes, the paper's method becomes the stratified mean. The strata's sizes are counted here.
  windows <- transform(subset(spring$truth, species == "Pacific Wren"), site = dirname(file), end = start + 3)
  whole <- read_scores(windows[names(windows) != "label"])
  binned <- spring$answer(draw(whole, 160, by = "site", design = "log", rng = 2))
  paper <- estimate(binned, by = "site", method = "beta", prior = 1e-9, rng = 1)
  edges <- with(paper$bins(), split(score_high, site))
  bin <- mapply(function(site, score) findInterval(score, edges[[site]], left.open = TRUE), windows$site, windows$score)
  windows$stratum <- paste(windows$site, bin)
  windows$size <- ave(windows$score, windows$stratum, FUN = length)
  heard <- merge(binned$clips()[c("file", "start")], windows)
  design <- survey::svydesign(~1, strata = ~stratum, fpc = ~size, data = heard)
  expect_equal(tidy(paper)$estimate, survey::svyby(~ as.numeric(label), ~site, design, survey::svymean)[[2]], tolerance = 1e-6)
})

test_that("a deployment sheet in a data frame gives the effort, the sun and further rounds", {
  set.seed(1)
  starts <- as.POSIXct("2023-05-01 04:00", tz = "UTC") + outer(0:19 * 900, 0:3 * 86400, "+")
  rows <- data.frame(file = format(sample(starts, 30), "creek/S4_%Y%m%d_%H%M%S.wav"), start = sample(0:19, 30, TRUE) * 3)
  write.csv(cbind(rows, end = rows$start + 3, score = runif(30)), path <- tempfile(fileext = ".csv"), row.names = FALSE)
  deployments <- data.frame(
    site = factor("creek"), first_day = as.Date("2023-05-01"), last_day = as.Date("2023-05-04"),
    schedule = "1 minute in 15, 04:00 to 09:00"
  )
  scores <- read_scores(path, recordings = deployments, timezone = "UTC-7", place = c(lon = -124.4, lat = 54.65))
  expect_equal(scores$summary()$windows, 80 * 20)
  dawn <- scores$filter(from_sunrise = c(-0.5, 2))
  expect_equal(dawn$summary()$windows, 40 * 20)
  save_review(draw(dawn, 20, by = "night", rng = 1), folder <- tempfile())
  expect_equal(nrow(sheet(draw_more(load_review(folder), 5, rng = 1))), 25)
  expect_match(format(read_scores(path)), "complete = TRUE.", fixed = TRUE)
  expect_error(draw(scores, 20, bins = 3), 'design = "log"', fixed = TRUE, class = "calldensity_error")
})

test_that("nights run along the x axis, and each species has its own scale", {
  both <- spring$answer(draw(scores, budget = 40, by = "night", rng = 1))
  plot <- autoplot(estimate(both, by = "night", rng = 1))
  expect_s3_class(ggplot2::layer_scales(plot)$x, "ScaleContinuousDate")
  expect_equal(ggplot2::ggplot_build(plot)$layout$layout$SCALE_Y, 1:2)
})

test_that("embeddings may be a matrix or a list column", {
  windows <- unique(spring$truth[c("file", "start")])
  vectors <- matrix(as.double(seq_len(3 * nrow(windows))), ncol = 3)
  for (column in list(vectors, I(vectors), asplit(vectors, 1))) {
    windows$embedding <- column
    read <- read_scores(spring$results, recordings = spring$recordings, features = windows)
    expect_equal(read$features$width, 3)
    expect_equal(unname(as.matrix(spread_vectors(windows)[-(1:2)])), vectors)
  }
  windows$embedding[[1]] <- 1
  expect_error(read_scores(spring$results, features = windows), "differ in length", class = "calldensity_error")
})

test_that("autoplot draws Python's kind of figure, and tells what was not heard", {
  places <- data.frame(site = sprintf("s%02d", 1:4), latitude = 49 + 1:4 / 100, longitude = -123 - 1:4 / 50)
  both <- with_covariates(spring$answer(draw(scores, budget = 60, by = "site", rng = 1)), places)
  survey <- estimate(both, by = "site", rng = 1)
  heard <- presence(survey)$heard > 0
  tiles <- ggplot2::layer_data(autoplot(survey, order = "habitat"))
  expect_equal(c(sum(tiles$fill != "white"), length(unique(tiles$PANEL))), c(sum(heard), 2))
  expect_equal(sum(ggplot2::layer_data(autoplot(survey, "intervals"))$shape == 21), sum(!heard))
  expect_equal(nrow(ggplot2::layer_data(autoplot(survey, "map"))), sum(heard))
  hours <- autoplot(estimate(both, by = c("date", "hour"), species = "Pacific Wren", rng = 1))
  expect_equal(ggplot2::layer_data(hours)$y, c(6.5, 6.5))
  expect_equal(ggplot2::layer_data(hours, 2)$y[1], 5.65, tolerance = 0.02)

  expect_identical(nrow(sensitivity(fit)), 4L * nrow(tidy(fit)))
  expect_contains(fit_check(survey)$check, "random clips")
  expect_s3_class(autoplot(survey, "fit"), "ggplot")
  expect_equal(unlist(wide(survey, "heard")[-1], use.names = FALSE), presence(survey)$heard)
  expect_error(records(both, tempfile(fileext = ".zip")), "coordinates = 0.1", class = "calldensity_error")
  found <- records(both, archive <- tempfile(fileext = ".zip"), coordinates = 0.1)
  expect_equal(nrow(read.csv(unz(archive, "occurrence.csv"))), sum(presence(survey)$heard))
  expect_setequal(found$scientificName, c("Troglodytes pacificus", "Ixoreus naevius"))
  page <- report(survey, tempfile(fileext = ".html"), species = "Pacific Wren", site = "s04")
  expect_match(readLines(page, warn = FALSE), "No call of Pacific Wren", all = FALSE)
  expect_s3_class(occurrence(estimate(both, by = c("site", "date"), rng = 1))$dates()$first_verified, "Date")
})
