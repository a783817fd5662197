# Records an unbalanced, weighted panel with missing values, and clubSandwich's and sandwich's answers on it.
# Run from the repository's root: Rscript tests/inference/record_small_samples.R
suppressMessages({ library(clubSandwich); library(sandwich); library(jsonlite) })
set.seed(2)
panel <- expand.grid(year = 1:12, firm = 1:16)
panel <- panel[sample(nrow(panel), 150, prob = 1 / (3 + panel$firm)), ]
row_count <- nrow(panel)
panel$state <- ceiling(sqrt(3 * panel$firm))
panel$g <- sample(c("a", "b", "c"), row_count, TRUE)
panel$x <- round(rexp(row_count) + panel$firm / 8, 2)
panel$z <- round(rnorm(row_count), 2)
panel$w <- round(runif(row_count, 0.5, 4), 2)
panel$y <- round(panel$x / 4 + sin(panel$firm) * panel$z + cos(panel$year) + rnorm(row_count), 2)
panel$x[c(3, 50)] <- NA
panel$y[c(7, 90)] <- NA
complete <- na.omit(panel)

cases <- list()
for (absorbed in c("", "firm", "year", "firm + year"))
  for (cluster in c("firm", "state", "state^g"))
    for (weighted in c(FALSE, TRUE)) {
      dummies <- if (absorbed == "") "" else gsub("(\\w+)", "factor(\\1)", paste("+", absorbed))
      model <- lm(as.formula(paste("y ~ x + z + g", dummies)), complete, weights = if (weighted) w)
      clusters <- interaction(complete[strsplit(cluster, "^", fixed = TRUE)[[1]]], drop = TRUE)
      cr2 <- vcovCR(model, clusters, "CR2")
      tests <- coef_test(model, cr2, coefs = 2:5)
      joint <- Wald_test(model, constrain_zero(4:5), cr2, test = "HTZ")
      contrast <- Wald_test(model, constrain_equal(5:4), cr2, test = "HTZ")
      jackknife <- sapply(levels(clusters), \(level) coef(update(model, data = complete[clusters != level, ]))[2:3])
      cases[[length(cases) + 1]] <- list(
        formula = paste("y ~ x + z + g", if (absorbed != "") paste("|", absorbed)), cluster = cluster,
        weighted = weighted, se = tests$SE, df = tests$df, p = tests$p_Satt,
        joint = c(joint$Fstat, joint$df_denom, joint$p_val), contrast_p = contrast$p_val,
        cr3 = unname(sqrt(rowSums((jackknife - coef(model)[2:3])^2) * (1 - 1 / nlevels(clusters))))
      )
    }
model <- lm(y ~ x + z, complete, weights = w)
driscoll_kraay <- vcovPL(model, cluster = ~firm, order.by = ~year, lag = 3, adjust = FALSE)
versions <- paste("clubSandwich", packageVersion("clubSandwich"), "sandwich", packageVersion("sandwich"))
record <- list(versions = versions, panel = as.list(panel), cases = cases, driscoll_kraay = unname(sqrt(diag(driscoll_kraay))))
write_json(record, "tests/inference/small_samples_r.json", auto_unbox = TRUE, digits = 12, na = "null")
