# Writes subsets_r.json: Rscript tests/selection/record_subsets.R, from the repository's root.
library(leaps)

# Deterministic uniforms, which tests/support/random_numbers.py reproduces exactly.
draw_uniforms <- function(count, state) vapply(seq_len(count), function(i) (state <<- (state * 48271) %% 2147483647) / 2147483647, 0)

answers <- lapply(1:6, function(seed) {
  z <- matrix(qnorm(draw_uniforms(80 * 28, 1000003 * seed)), 80)
  x <- z[, 1:26] + 1.5 * z[, 27]
  table <- data.frame(x, y = c(x[, 1:8] %*% rep(c(0.4, -0.4), 4)) + z[, 28])
  subsets <- summary(regsubsets(y ~ ., table, nvmax = 26))
  lapply(list(aic = 2, bic = log(80)), function(cost) {
    best <- which.min(80 * log(subsets$rss) + cost * (1:26))
    run_step <- function(start, direction) {
      sort(match(labels(terms(step(lm(start, table), formula(lm(y ~ ., table)), direction = direction, k = cost, trace = 0))), names(table)))
    }
    lapply(list(best = unname(which(subsets$which[best, -1])), forward = run_step(y ~ 1, "forward"), backward = run_step(y ~ ., "backward")), I)
  })
})
jsonlite::write_json(answers, "tests/selection/subsets_r.json")
