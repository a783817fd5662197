# Option `cluster` names the column of cluster labels.
run_workload <- function(table, request) {
  vcov <- if (is.null(request$cluster)) "iid" else reformulate(request$cluster)
  fixest::feols(as.formula(request$formula), table, vcov = vcov, nthreads = 0, notes = FALSE)
}

read_answer <- function(model) list(coef = as.vector(coef(model)), se = as.vector(fixest::se(model)))
