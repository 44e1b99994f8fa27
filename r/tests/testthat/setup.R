set.seed(1)
spring <- example_survey()
scores <- read_scores(spring$results, recordings = spring$recordings, site = "folder", timezone = "America/Vancouver", clock = "UTC-7")
review <- spring$answer(draw(scores, 120, species = "Pacific Wren", by = "site", rng = 1))
fit <- estimate(review, by = "site", rng = 1)

python <- function(code) reticulate::py_eval(code)
reticulate::py_run_string("import calldensity as cd, inspect, pandas as pd")
