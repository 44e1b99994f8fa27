# Copy the Python package in beside the R code, so that the two are always of one version.
target <- file.path("inst", "source")
unlink(target, recursive = TRUE)
files <- c(
  "pyproject.toml", "README.md", "LICENSE",
  file.path("calldensity", list.files(file.path("..", "calldensity"), recursive = TRUE))
)
files <- files[!grepl("__pycache__", files, fixed = TRUE)]
for (folder in unique(dirname(files))) dir.create(file.path(target, folder), FALSE, recursive = TRUE)
stopifnot(file.copy(file.path("..", files), file.path(target, files)))
