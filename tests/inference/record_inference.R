# Records R's answers on the shipped data, for test_inference_r.py. It needs car, sandwich, MASS and jsonlite.
#
#   python -c "import betahat as bh; print(bh.datasets.diamonds().gather_every(100).write_csv())" |
#     Rscript tests/inference/record_inference.R > tests/inference/inference_r.json
suppressMessages({ library(car); library(sandwich); library(splines) })

d <- read.csv(file("stdin"))
d$cut <- factor(d$cut, c("Fair", "Good", "Very Good", "Premium", "Ideal"))
d$color <- factor(d$color)
d$heavy <- factor(d$carat > 0.7)
rows <- c(1, 50, 200, 540)

by_term <- function(table, ...) {
  table <- table[!rownames(table) %in% c("(Intercept)", "Residuals"), ]
  lapply(list(...), function(column) I(table[[column]]))
}
tests <- function(table) by_term(table, df = "Df", ss = "Sum Sq", f = "F value", p = "Pr(>F)")
wald <- function(table) by_term(table, f = "F", p = "Pr(>F)")

describe <- function(formula, weighted = FALSE) {
  d$w <- if (weighted) d$table else 1
  fit <- function() lm(as.formula(gsub("True", "TRUE", formula)), d, weights = w)
  m <- fit()
  old <- options(contrasts = c("contr.sum", "contr.poly"))
  balanced <- fit()
  options(old)
  inflation <- suppressWarnings(suppressMessages(vif(m)))
  list(
    formula = formula, weights = if (weighted) "table",
    anova = list(tests(anova(m)), tests(Anova(m, type = 2)), tests(Anova(balanced, type = 3))),
    hc3_anova = list(
      wald(Anova(m, type = 2, vcov. = vcovHC(m))), wald(Anova(balanced, type = 3, vcov. = vcovHC(balanced)))
    ),
    vif = unname(if (is.matrix(inflation)) inflation[, 1] else inflation),
    influence = list(
      leverage = hatvalues(m)[rows], standardized = rstandard(m)[rows], studentized = rstudent(m)[rows],
      cooks_d = cooks.distance(m)[rows], dffits = dffits(m)[rows]
    ),
    dfbetas = unname(dfbetas(m)[rows, ])
  )
}
models <- suppressMessages(list(
  describe("price ~ carat + depth + x"),
  describe("log(price) ~ log(carat) * cut + color"),
  describe("log(price) ~ cut * heavy + depth", weighted = TRUE),
  describe("price ~ poly(carat, 2, raw=True) * cut + depth"),
  describe("price ~ carat * depth * heavy"),
  describe("log(price) ~ ns(carat, df=3) + cut + poly(depth, 2)", weighted = TRUE)
))

small <- lm(price ~ carat, d)
middle <- lm(price ~ carat + depth + table, d)
large <- lm(price ~ carat + depth + table + cut, d)
covariances <- list(
  classical = vcov(large), HC1 = vcovHC(large, "HC1"), HC3 = vcovHC(large, "HC3"),
  HAC = NeweyWest(large, lag = 3, prewhite = FALSE), Cluster = vcovCL(large, d$color, type = "HC1")
)
hypotheses <- lapply(covariances, function(v) {
  lapply(list("carat = 2 * depth", c("cutVery Good = cutGood", "depth - 3 * table = 10")), function(h) {
    linearHypothesis(large, h, vcov. = v)$F[2]
  })
})
nested <- anova(small, middle, large)[-1, ]

cat(jsonlite::toJSON(auto_unbox = TRUE, digits = I(13), null = "null", pretty = TRUE, list(
  versions = paste("R", getRversion(), "car", packageVersion("car"), "sandwich", packageVersion("sandwich")),
  rows = rows - 1, models = models, hypotheses = hypotheses,
  nested = list(df = nested$Df, ss = nested$`Sum of Sq`, f = nested$F, p = nested$`Pr(>F)`),
  ridge = unname(coef(MASS::lm.ridge(price ~ carat + depth + x + cut, d, lambda = 25)))
)), "\n")
