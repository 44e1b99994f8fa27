# inst/source links to the Python package, so that the two are always of one version. Where a clone has no
# links, as on Windows, the files are copied in.
target <- file.path("inst", "source")
if (!dir.exists(file.path(target, "calldensity")) || !nzchar(Sys.readlink(file.path(target, "calldensity")))) {
  unlink(target, recursive = TRUE)
  files <- c(
    "pyproject.toml", "README.md", "LICENSE",
    file.path("calldensity", list.files(file.path("..", "calldensity"), recursive = TRUE))
  )
  files <- files[!grepl("__pycache__", files, fixed = TRUE)]
  for (folder in unique(dirname(files))) dir.create(file.path(target, folder), FALSE, recursive = TRUE)
  stopifnot(file.copy(file.path("..", files), file.path(target, files)))
}
