# Records fixest's Newey-West and Driscoll-Kraay errors on the panel of record_small_samples.R.
# Run from the repository's root: Rscript tests/inference/record_panel_errors.R
suppressMessages({ library(fixest); library(jsonlite) })
panel <- as.data.frame(read_json("tests/inference/small_samples_r.json", simplifyVector = TRUE)$panel)
cases <- list()
for (formula in c("y ~ x + z", "y ~ x + z | firm", "y ~ x + z | firm + year"))
  for (kind in c("HAC", "DK"))
    for (weighted in c(FALSE, TRUE)) {
      model <- feols(as.formula(formula), panel, weights = if (weighted) ~w, panel.id = ~ firm + year, fixef.tol = 1e-10, notes = FALSE)
      errors <- se(model, vcov = if (kind == "HAC") NW(3) ~ firm + year else DK(3) ~ year, ssc = ssc(K.adj = FALSE, G.adj = FALSE))
      cases[[length(cases) + 1]] <- list(formula = formula, vcov = paste0(kind, ":3"), weighted = weighted, se = as.numeric(errors))
    }
record <- list(versions = paste("fixest", packageVersion("fixest")), cases = cases)
write_json(record, "tests/inference/panel_errors_r.json", auto_unbox = TRUE, digits = 12)
