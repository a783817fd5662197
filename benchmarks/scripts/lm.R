run_workload <- function(table, request) {
  model <- lm(as.formula(request$formula), table)
  list(coef = coef(model), se = sqrt(diag(vcov(model))), rss = deviance(model))
}

read_answer <- function(result) lapply(result, unname)
