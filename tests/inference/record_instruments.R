# Records an unbalanced, weighted table with missing values, and two-stage fits of it, for test_instruments.py.
# Run from the repository's root: Rscript tests/inference/record_instruments.R
suppressMessages({ library(fixest); library(AER); library(jsonlite) })
set.seed(3)
n <- 400
table <- data.frame(
  firm = sample(25, n, TRUE, prob = 1 / sqrt(1:25)), year = sample(6, n, TRUE), g = sample(letters[1:3], n, TRUE),
  x = round(rnorm(n), 2), z1 = round(rnorm(n), 2), z2 = round(rnorm(n), 2), w = round(runif(n, 0.5, 3), 2)
)
u <- rnorm(n) * (1 + abs(table$z1) / 2)
table$d <- with(table, round(z1 + z2 / 2 + (g == "b") * (1 + z2) + x / 2 + sin(firm) + u / 2 + rnorm(n), 2))
table$d2 <- with(table, round(z2 - z1 / 2 + (g == "c") + u / 3 + rnorm(n), 2))
table$y <- with(table, round(d - d2 / 2 + x + cos(firm) + year / 4 + u, 2))
for (name in c("y", "x", "d", "z1", "g")) table[sample(n, 5), name] <- NA

fixest_cases <- list()
for (formula in c(
  "y ~ x | d ~ z1", "y ~ x | d + d2 ~ z1 + z2 + g", "y ~ x + g | d + d:x ~ z1 + z1:x + z2:g", "y ~ x | firm | d ~ z1 + g",
  "y ~ x | firm + year | d + d2 ~ z1 + z2", "y ~ 1 | firm[x] + year | d ~ z1 + z2"
)) for (vcov in c("classical", "HC1", "cluster:firm")) for (weighted in c(FALSE, TRUE)) {
  model <- feols(
    as.formula(formula), table, weights = if (weighted) ~w, fixef.tol = 1e-11, notes = FALSE,
    vcov = switch(vcov, classical = "iid", HC1 = "HC1", ~firm)
  )
  fixest_cases[[length(fixest_cases) + 1]] <- list(
    formula = formula, vcov = vcov, weighted = weighted, coef = I(unname(coef(model))), se = I(unname(se(model)))
  )
}

model <- ivreg(y ~ d + d2 + x | x + z1 + z2 + g, data = table)
aer <- list(
  classical = unname(summary(model, diagnostics = TRUE)$diagnostics),
  HC1 = unname(summary(model, vcov = function(m) vcovHC(m, "HC1"), diagnostics = TRUE)$diagnostics),
  r2 = summary(model)$r.squared, f = summary(model)$waldtest[1],
  hac = unname(sqrt(diag(NeweyWest(model, lag = 3, prewhite = FALSE)))),
  two_way = unname(sqrt(diag(vcovCL(model, table[-model$na.action, c("firm", "year")], type = "HC1"))))
)
versions <- paste("R", getRversion(), "fixest", packageVersion("fixest"), "AER", packageVersion("AER"))
record <- list(versions = versions, table = as.list(table), fixest = fixest_cases, aer = aer)
write_json(record, "tests/inference/instruments_r.json", auto_unbox = TRUE, digits = 13, na = "null")
