# Writes smooths_r.json: Rscript tests/estimation/record_smooths.R, from the repository's root.
library(mgcv)

# Deterministic uniforms, which tests/support/random_numbers.py reproduces exactly.
draw_uniforms <- function(count, state) vapply(seq_len(count), function(i) (state <<- (state * 48271) %% 2147483647) / 2147483647, 0)

curves <- list(
  line = function(x) 2 * x,
  sine = function(x) sin(2 * pi * x),
  bumps = function(x) (0.2 * x^11 * (10 * (1 - x))^6 + 10 * (10 * x)^3 * (1 - x)^10) / 4,
  step = function(x) tanh(20 * (x - 0.5)),
  skewed = function(x) sqrt(x) * 2
)
simulate_table <- function(name, seed) {
  u <- matrix(draw_uniforms(1600, 1000003 * seed), 400)
  x <- if (name == "skewed") u[, 1]^3 else u[, 1]
  data.frame(x, z = u[, 2], g = factor(u[, 3] > 0.5), truth = curves[[name]](x), y = curves[[name]](x) + 0.4 * qnorm(u[, 4]))
}
errors <- sapply(names(curves), simplify = FALSE, function(name) sqrt(mean(sapply(1:10, function(seed) {
  table <- simulate_table(name, seed)
  mean((fitted(gam(y ~ s(x, k = 20), data = table, method = "REML")) - table$truth)^2)
}))))

# With equal knots, mgcv's "cr" basis has the same span and penalty.
table <- transform(simulate_table("bumps", 1), y = y + ifelse(g == "TRUE", sin(5 * z), z^2), w = 0.5 + z)
knots <- lapply(table[c("x", "z")], quantile, seq(0, 1, length.out = 12), names = FALSE)
model <- gam(y ~ s(x, k = 12, bs = "cr") + g + s(z, k = 12, bs = "cr", by = g), data = table, weights = w, knots = knots,
             method = "REML", control = list(newton = list(conv.tol = 1e-10)))
predictions <- predict(model, data.frame(x = c(-0.2, 0.3, 0.9), z = c(0.5, 0.1, 1.3), g = c("TRUE", "FALSE", "TRUE")), se.fit = TRUE)
additive <- list(edf = summary(model)$edf, sigma = sqrt(model$sig2), fit = c(predictions$fit), se = c(predictions$se.fit))
jsonlite::write_json(list(errors = errors, additive = lapply(additive, unname)), "tests/estimation/smooths_r.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
