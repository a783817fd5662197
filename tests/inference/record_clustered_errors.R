# Records an unbalanced panel with singletons and fixest's default standard errors on it, for test_clustered_errors.py.
# Run from the repository's root: Rscript tests/inference/record_clustered_errors.R
suppressMessages({ library(fixest); library(jsonlite) })
set.seed(1)
row_count <- 160
panel <- data.frame(firm = sample(40, row_count, TRUE, prob = 1 / (1:40)), year = sample(9, row_count, TRUE))
# Year 20 has one row, and firm 50 becomes a singleton only after that row is dropped.
panel <- rbind(panel, data.frame(firm = c(50, 50, 60), year = c(20, 1, 2)))
row_count <- nrow(panel)
panel$state <- panel$firm %/% 3
panel$shift <- sample(7, row_count, TRUE)
panel$x <- round(rnorm(row_count) + panel$firm / 20, 2)
panel$z <- round(rnorm(row_count), 2)
panel$w <- round(runif(row_count, 0.5, 3), 2)
panel$y <- round(panel$x + sin(panel$firm) * panel$z + panel$year / 4 + rnorm(row_count), 2)

cases <- list()
for (absorbed in c("firm", "firm + year", "year + firm", "firm + year + shift"))
  for (clusters in c("", "firm", "state", "shift", "firm,year", "state,shift"))
    for (weighted in c(FALSE, TRUE)) {
      formula <- paste("y ~ x + z |", absorbed)
      vcov <- if (clusters == "") "HC1" else as.formula(paste("~", sub(",", "+", clusters)))
      model <- feols(as.formula(formula), panel, weights = if (weighted) ~w, vcov = vcov, fixef.tol = 1e-10, notes = FALSE)
      cases[[length(cases) + 1]] <- list(
        formula = formula, vcov = if (clusters == "") "HC1" else paste0("cluster:", clusters), weighted = weighted,
        se = unname(se(model)), p = unname(pvalue(model))
      )
    }
record <- list(versions = paste("R", getRversion(), "fixest", packageVersion("fixest")), panel = as.list(panel), cases = cases)
write_json(record, "tests/inference/clustered_errors_r.json", auto_unbox = TRUE, digits = 12)
