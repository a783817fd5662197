# Records the answers of emmeans and marginaleffects, with the simulated rows, for test_marginal_effects.py.
#
#   Rscript tests/prediction/record_marginal_effects.R > tests/prediction/marginal_effects_r.json
suppressMessages({ library(emmeans); library(marginaleffects); library(sandwich); library(splines) })
emm_options(cov.keep = character(0))

set.seed(1)
n <- 120
rows <- data.frame(
  g = sample(c("a", "b", "c"), n, TRUE, c(5, 3, 2)), h = sample(c("u", "v"), n, TRUE, c(2, 1)),
  firm = sample(letters[11:18], n, TRUE, 8:1 + 2), d = rbinom(n, 1, 0.3),
  x = round(1 + rexp(n), 2), z = round(rnorm(n), 2), w = round(runif(n, 0.3, 3), 1)
)
rows$y <- with(rows, round(log(x) * (1 + (g == "b")) + z * x / 3 + (h == "v") * (g == "c") + d + rnorm(n), 2))
rows$x[c(3, 40)] <- NA
rows$g[7] <- NA
rows$y[c(11, 90)] <- NA
complete <- na.omit(rows)

record_case <- function(formula, weighted, vcov) {
  complete$weight <- if (weighted) complete$w else 1
  model <- lm(as.formula(formula), complete, weights = weight)
  covariance <- switch(vcov, classical = stats::vcov(model), HC3 = vcovHC(model), cluster = vcovCL(model, complete$firm, "HC1"))
  df <- if (vcov == "cluster") length(unique(complete$firm)) - 1 else df.residual(model)
  from_emmeans <- function(x, ...) {
    table <- summary(x, infer = TRUE, ...)
    unname(as.matrix(table[c(attr(table, "estName"), "SE", "p.value", "lower.CL", "upper.CL")]))
  }
  # The estimates are linear in the coefficients, so a large step for the Jacobian has no truncation error.
  average <- function(method, ...) {
    table <- do.call(method, list(model, ..., vcov = covariance, df = df, numderiv = list("fdcenter", eps = 1)))
    unname(as.matrix(as.data.frame(table)[c("estimate", "std.error", "p.value", "conf.low", "conf.high")]))
  }
  slopes <- function(variable, ...) average(avg_slopes, variables = variable, eps = 2e-5, ...)
  means <- suppressMessages(emmeans(model, "g", by = "h", vcov. = covariance, df = df, data = complete))
  list(
    formula = formula, weights = if (weighted) "w", vcov = vcov,
    means = from_emmeans(suppressMessages(emmeans(model, "g", vcov. = covariance, df = df, data = complete))),
    means_by = from_emmeans(means),
    contrasts = sapply(c("tukey", "holm", "none"), simplify = FALSE, function(adjust) {
      from_emmeans(contrast(means, "revpairwise"), adjust = adjust)
    }),
    slopes = slopes("x", newdata = complete),
    slopes_by = slopes("x", newdata = complete, by = "g"),
    slopes_at = rbind(slopes("x", newdata = transform(complete, z = -1)), slopes("x", newdata = transform(complete, z = 2))),
    effects = sapply(c("g", "d", "z"), simplify = FALSE, function(variable) {
      average(avg_comparisons, variables = variable, newdata = complete)
    })
  )
}

cases <- list(
  record_case("y ~ g * h + x * z + d * g + firm", FALSE, "classical"),
  record_case("y ~ g * h * log(x) + z * d + x:z + firm", TRUE, "classical"),
  record_case("y ~ poly(x, 3) * g + h * z * d", TRUE, "HC3"),
  record_case("y ~ ns(x, df = 3) * z + g * h + d", FALSE, "cluster"),
  record_case("y ~ x + I(x**2) + g * h + z * d + offset(sqrt(x))", TRUE, "cluster")
)
cat(jsonlite::toJSON(list(rows = as.list(rows), cases = cases), digits = 12, auto_unbox = TRUE, null = "null", na = "null"), "\n")
