# Records glmnet's answers, run to convergence, for test_lasso.py. Run from this directory: Rscript record_lasso.R
library(glmnet)
set.seed(1)
glmnet.control(fdev = 0, devmax = 1)

record_case <- function(n, p, weighted, alpha = 1) {
  x <- round(sweep(matrix(rnorm(n * p), n) + rnorm(n), 2, runif(p, 0.5, 5), "*") + 10, 2)
  y <- round(drop(x[, 1:3] %*% c(1, -0.5, 0.3)) + rnorm(n), 2)
  w <- if (weighted) round(runif(n, 0.5, 3), 2) else rep(1, n)
  # glmnet divides its quadratic penalty by the response's standard deviation.
  if (alpha < 1) y <- y / sqrt(weighted.mean((y - weighted.mean(y, w))^2, w))
  fold <- rep(1:5, length.out = n)
  penalties <- glmnet(x, y, weights = w, alpha = alpha, nlambda = 12)$lambda
  control <- list(thresh = 1e-24, maxit = 1e8)
  cv <- cv.glmnet(x, y, weights = w, alpha = alpha, lambda = penalties, foldid = fold, control = control)
  list(
    x = x, y = y, w = w, fold = fold, l1_ratio = alpha, penalties = penalties,
    coefficients = t(as.matrix(coef(cv$glmnet.fit))), mse = cv$cvm, mse_se = cv$cvsd,
    best = cv$lambda.min, best_1se = cv$lambda.1se
  )
}

cases <- list(
  tall = record_case(60, 8, FALSE), weighted = record_case(43, 6, TRUE), wide = record_case(20, 35, FALSE),
  elastic_net = record_case(40, 8, TRUE, 0.4)
)
writeLines(jsonlite::toJSON(cases, digits = NA, auto_unbox = TRUE), "lasso_r.json")
