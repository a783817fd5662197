# Records an unbalanced, weighted panel with missing values and fixest's fits of it, for test_large_fixed_effects.py.
# Run from the repository's root: Rscript tests/estimation/record_panels.R
suppressMessages({ library(fixest); library(jsonlite) })
set.seed(2)
row_count <- 700
panel <- data.frame(
  worker = sample(120, row_count, TRUE, prob = 1 / sqrt(1:120)), firm = sample(40, row_count, TRUE, prob = 1 / (1:40)),
  year = sample(2001:2008, row_count, TRUE), shift = sample(12, row_count, TRUE)
)
panel$state <- panel$firm %% 9
panel$region <- panel$worker %% 4
panel$x <- round(rnorm(row_count) + panel$firm / 20, 2)
panel$z <- round(rnorm(row_count) + sin(panel$worker), 2)
panel$age <- round(runif(row_count, -2, 2), 1)
panel$w <- round(runif(row_count, 0.5, 3), 2)
panel$y <- round(panel$x + sin(panel$firm) * panel$z + cos(panel$worker) + panel$state * panel$age / 9 + rnorm(row_count), 2)
for (name in c("y", "x", "firm", "region", "age")) panel[sample(row_count, 8), name] <- NA

cases <- list()
for (absorbed in c("worker + firm + year", "year + firm + worker", "worker + firm + region^year", "state[age] + worker", "worker + region^shift[age] + year"))
  for (clusters in c("", "worker", "shift", "state", "worker,year"))
    for (weighted in c(FALSE, TRUE)) {
      formula <- paste("y ~ x + z |", absorbed)
      vcov <- if (clusters == "") "HC1" else as.formula(paste("~", sub(",", "+", clusters)))
      model <- feols(as.formula(formula), panel, weights = if (weighted) ~w, vcov = vcov, fixef.tol = 1e-11, notes = FALSE)
      cases[[length(cases) + 1]] <- list(
        formula = formula, vcov = if (clusters == "") "HC1" else paste0("cluster:", clusters), weighted = weighted,
        coef = unname(coef(model)), se = unname(se(model)), r2_within = unname(r2(model, "wr2"))
      )
    }
record <- list(versions = paste("R", getRversion(), "fixest", packageVersion("fixest")), panel = as.list(panel), cases = cases)
write_json(record, "tests/estimation/panels_r.json", auto_unbox = TRUE, digits = 13, na = "null")
