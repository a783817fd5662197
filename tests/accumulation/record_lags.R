# Records fixest's answers for test_panel.py, with the panel that they were computed from.
# Run in this directory: Rscript record_lags.R
library(fixest)
set.seed(1)
d <- expand.grid(year = 2001:2010, firm = 1:25)
n <- nrow(d)
d$treated <- as.integer(d$firm %% 2 == 0)
d$period <- d$year - 2006
d$x <- round(exp(rnorm(n) / 2), 3)
d$w <- round(runif(n, 0.5, 2), 2)
d$y <- round(d$x + d$firm / 10 + d$treated * (d$period >= 0) + rnorm(n), 3)
d$x[sample(n, 10)] <- NA
d$y[sample(n, 8)] <- NA
panel <- d[sample(n, 215), ]
# feols fails on l() together with subset, so that lag is a column.
panel$lag_x <- lag_fml(x ~ firm + year, 1, data = panel)
rm(d)  # it would mask fixest::d

record <- function(formula, r_formula, subset = NULL) {
  rows <- if (is.null(subset)) rep(TRUE, nrow(panel)) else eval(parse(text = subset), panel)
  fit <- feols(r_formula, panel, weights = ~w, panel.id = ~ firm + year, subset = rows, vcov = ~firm,
               fixef.tol = 1e-11, notes = FALSE)
  # fixest removes singletons, which betahat counts in n but not in the standard errors.
  n <- nobs(feols(r_formula, panel, panel.id = ~ firm + year, subset = rows, fixef.rm = "none", notes = FALSE))
  list(formula = formula, subset = subset, n = n, coef = I(unname(coef(fit))), se = I(unname(se(fit))))
}
fits <- list(
  record("y ~ x + lag(x) + lag(x, 2) + lead(x) | firm", y ~ x + l(x, 1:2) + l(x, -1) | firm),
  record("diff(y) ~ diff(x, k=2) + lag(y)", d(y, 1) ~ d(x, 2) + l(y, 1)),
  record("y ~ log(lag(x)) | firm + year", y ~ log(lag_x) | firm + year, "year >= 2004"),
  record("y ~ x + i(period, treated, ref=-1) | firm + year", y ~ x + i(period, treated, ref = -1) | firm + year),
  record("y ~ x + i(period, ref=0)", y ~ x + i(period, ref = 0), "firm > 3")
)
jsonlite::write_json(list(panel = as.list(panel[names(panel) != "lag_x"]), fits = fits), "lags.json", digits = NA, auto_unbox = TRUE,
                     na = "null", null = "null")
