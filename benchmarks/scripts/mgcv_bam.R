library(mgcv)

run_workload <- function(table, request) {
  smooths <- sprintf("s(%s, k = 20, bs = 'cr')", unlist(request$numeric))
  bam(reformulate(smooths, request$response), data = table, discrete = TRUE, nthreads = parallel::detectCores())
}

read_answer <- function(result) list(sigma = sqrt(result$sig2))
