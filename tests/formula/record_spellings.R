# Records R's answers for test_spellings.py. Run from this directory: Rscript record_spellings.R
set.seed(1)
n <- 80
data <- data.frame(
  x = round(rnorm(n), 2), z = round(runif(n, 0.5, 9), 2), k = sample(1:6, n, TRUE), w = round(runif(n, 0.5, 2), 2),
  g = sample(c("a", "b", "c"), n, TRUE), flag = runif(n) > 0.5,
  d = as.Date("2019-06-01") + sample(0:900, n), y = round(rnorm(n), 2)
)
for (name in c("x", "z", "k", "g", "flag", "d")) data[sample(n, 6), name] <- NA
year <- function(d) as.POSIXlt(d)$year + 1900
month <- function(d) factor(as.POSIXlt(d)$mon + 1)
quarter <- function(d) factor(as.POSIXlt(d)$mon %/% 3 + 1)
weekday <- function(d) factor(format(d, "%u"))
fourier <- function(x, period, order) {
  do.call(cbind, lapply(1:order, function(k) cbind(sinpi(2 * k * as.numeric(x) / period), cospi(2 * k * as.numeric(x) / period))))
}
formulas <- c(
  "y ~ factor(k) + as.factor(g)", 'y ~ relevel(factor(g), ref = "b") * x', "y ~ C(factor(g), contr.sum)",
  "y ~ log(z, 10) + log(k, base = 3) + asinh(x)", "y ~ poly(z, 2, raw = T)", "y ~ I(flag == TRUE) + x",
  "y ~ I(x > 0 & z < 5)", "y ~ I(x > 0 | z < 5 & k == 2)", "y ~ I(!x > 0 | !flag)", "y ~ I(x > 0 | z < 5) + z",
  'y ~ I(g %in% c("a", "c")) + I(k %in% c(1, 4))', "y ~ I(!k %in% 2:4)", "y ~ I(2 * k %% 4) + I(-z %% 3)",
  "y ~ ifelse(x > 0, log(x), z)", "y ~ ifelse(is.na(x), 0, x) + is.na(x) + is.na(g)",
  "y ~ scale(ifelse(is.na(x), 0, x))", "y ~ pmin(x, 0.5) + pmax(x, z - 5, 0)",
  'y ~ I(d > "2020-03-01")', 'y ~ I(d >= "2020-01-01" & d < "2021-01-01" | g == "a")',
  "y ~ year(d) + month(d)", "y ~ quarter(d) + weekday(d)", "y ~ fourier(d, period = 365.25, order = 2)"
)
fits <- lapply(formulas, function(text) {
  fit <- suppressWarnings(lm(as.formula(text), data, weights = w))
  list(n = nobs(fit), coef = unname(coef(fit)), predictions = unname(suppressWarnings(predict(fit, data))))
})
jsonlite::write_json(list(data = data, fits = setNames(fits, formulas)), "spellings_r.json",
                     digits = 12, dataframe = "columns", na = "null", auto_unbox = TRUE)
