# Time a peer's R script. tools/external.py describes the protocol.

exit_for_missing_package <- function(error) {
  message(conditionMessage(error))
  quit(status = 3) # MISSING_PACKAGE_STATUS in tools/external.py
}
globalCallingHandlers(packageNotFoundError = exit_for_missing_package)

read_columns <- function(directory) {
  manifest <- jsonlite::read_json(file.path(directory, "columns.json"))
  columns <- lapply(manifest, function(entry) {
    path <- file.path(directory, entry$file)
    item_size <- as.integer(gsub("\\D", "", entry$dtype)) / 8
    type <- if (startsWith(entry$dtype, "float")) "double" else "integer"
    values <- readBin(path, type, file.size(path) / item_size, item_size)
    if (is.null(entry$levels)) values else structure(values + 1L, levels = unlist(entry$levels), class = "factor")
  })
  list2DF(setNames(columns, sapply(manifest, `[[`, "name")))
}

has_peak_memory <- file.exists("/proc/self/clear_refs")

read_peak_memory <- function() {
  if (!has_peak_memory) return(NA)
  as.numeric(gsub("\\D", "", grep("^VmHWM", readLines("/proc/self/status"), value = TRUE))) * 1024 / 1e6
}

request <- jsonlite::fromJSON(file("stdin"))
prepare_input <- function(table, request) table
source(request$script)
table <- read_columns(request$data_directory)
invisible(run_workload(prepare_input(head(table, request$warm_up_row_count), request), request))
workload_input <- prepare_input(table, request)

invisible(gc())
if (has_peak_memory) cat("5", file = "/proc/self/clear_refs")
initial_mb <- read_peak_memory()
times <- c()
while (!any(length(times) >= request$stopping_rules[, 1] & sum(times) >= request$stopping_rules[, 2])) {
  start <- Sys.time()
  result <- run_workload(workload_input, request)
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  # R frees memory late, so later runs would include the garbage of earlier ones.
  if (length(times) == 1) memory_mb <- read_peak_memory() - initial_mb
}
response <- list(seconds = min(times), memory_mb = memory_mb, run_count = length(times), answer = read_answer(result))
jsonlite::write_json(response, request$output_path, auto_unbox = TRUE, digits = I(17), na = "null")
