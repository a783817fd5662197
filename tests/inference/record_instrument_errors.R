# Records the small-sample errors of two-stage fits to the table of record_instruments.R.
# Run from the repository's root: Rscript tests/inference/record_instrument_errors.R
suppressMessages({ library(AER); library(clubSandwich); library(estimatr); library(jsonlite) })
complete <- na.omit(as.data.frame(fromJSON("tests/inference/instruments_r.json")$table))
complete$one <- 1

cases <- list()
for (absorbed in c("", "firm", "year", "year + firm"))
  for (weights in c("one", "w")) {
    dummies <- if (absorbed == "") "" else gsub("(\\w+)", "factor(\\1)", paste("+", absorbed))
    formula <- as.formula(paste("y ~ d + d2 + x", dummies, "| z1 + z2 + g + x", dummies))
    complete$weight <- complete[[weights]]
    model <- ivreg(formula, data = complete, weights = weight)
    cr2 <- vcovCR(model, complete$firm, "CR2")
    tests <- coef_test(model, cr2, coefs = 2:4)
    joint <- Wald_test(model, constrain_zero(2:3), cr2, test = "HTZ")
    firms <- unique(complete$firm)
    jackknife <- sapply(firms, \(firm) coef(update(model, data = complete[complete$firm != firm, ]))[2:4])
    compute_errors <- \(kind) unname(iv_robust(formula, complete, weights = weight, se_type = kind)$std.error[2:4])
    cases[[length(cases) + 1]] <- list(
      formula = paste("y ~ x", if (absorbed != "") paste("|", absorbed), "| d + d2 ~ z1 + z2 + g"),
      weighted = weights == "w", HC2 = compute_errors("HC2"), HC3 = compute_errors("HC3"), CR2 = tests$SE,
      CR3 = unname(sqrt(rowSums((jackknife - coef(model)[2:4])^2) * (1 - 1 / length(firms)))),
      p = tests$p_Satt, joint = c(joint$Fstat, joint$df_denom, joint$p_val)
    )
  }
versions <- paste("AER", packageVersion("AER"), "clubSandwich", packageVersion("clubSandwich"), "estimatr", packageVersion("estimatr"))
write_json(list(versions = versions, cases = cases), "tests/inference/instrument_errors_r.json", auto_unbox = TRUE, digits = 12)
