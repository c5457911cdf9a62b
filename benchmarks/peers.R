# Run one peer method's test of all condition terms in `~ time * condition`.
#
#   Rscript peers.R PEER COUNTS SAMPLES OUT [FULL REDUCED [OFFSETS]]
#
# PEER is a name in `fit_functions`. For DESeq2, edgeR and "limma ...", the formulas FULL and
# REDUCED select another test; `stage` is time as a factor. OFFSETS is a table of natural-log
# offsets, for DESeq2 and edgeR.
# Writes gene, pvalue and qvalue to OUT, and prints the duration of the fit in seconds.

arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
suppressPackageStartupMessages(library(if (grepl("DESeq2", peer)) "DESeq2" else "edgeR", character.only = TRUE))

samples <- read.delim(arguments[3], colClasses = c(sample = "character"))
counts <- as.matrix(read.delim(arguments[2], row.names = 1, check.names = FALSE))[, samples$sample]
samples$condition <- factor(samples$condition)
samples$stage <- factor(samples$time)

formulas <- if (length(arguments) > 4) arguments[5:6] else c("~ stage * condition", "~ stage")
offsets <- if (length(arguments) > 6) as.matrix(read.delim(arguments[7], row.names = 1))

# Unbalanced designs have linearly dependent columns. `full` starts with the columns of `reduced`.
drop_dependent_columns <- function(design) {
  decomposition <- qr(design)
  design[, sort(decomposition$pivot[seq_len(decomposition$rank)]), drop = FALSE]
}
reduced <- drop_dependent_columns(model.matrix(as.formula(formulas[2]), samples))
full <- drop_dependent_columns(cbind(reduced, model.matrix(as.formula(formulas[1]), samples)))

find_condition_columns <- function(design) grep("condition", colnames(design))

transform_counts <- function(design, transform = voom, ...) {
  transform(calcNormFactors(DGEList(counts)), design, ...)
}

# Test the columns that `full` adds to `reduced`. `design` starts with the columns of `full`.
test_with_limma <- function(log_counts, design, ...) {
  fit <- eBayes(lmFit(log_counts, design, ...), robust = TRUE)
  top_table <- topTable(fit, coef = (ncol(reduced) + 1):ncol(full), n = Inf, sort.by = "none")
  top_table[, c("P.Value", "adj.P.Val")]
}

fit_functions <- list(
  "limma voom" = function() test_with_limma(transform_counts(full), full),
  "limma quality weights" = function() {
    test_with_limma(transform_counts(full, voomWithQualityWeights), full)
  },
  "limma duplicateCorrelation" = function() {
    block <- paste(samples$condition, samples$replicate)
    log_counts <- transform_counts(full)
    correlation <- duplicateCorrelation(log_counts, full, block = block)$consensus.correlation
    test_with_limma(log_counts, full, block = block, correlation = correlation)
  },
  "limma sva" = function() {
    set.seed(1) # num.sv permutes the residuals
    log_counts <- transform_counts(full)$E
    factor_count <- min(sva::num.sv(log_counts, full), nrow(full) - ncol(full) - 1)
    design <- full
    if (factor_count > 0) {
      capture.output(surrogates <- sva::sva(log_counts, full, reduced, n.sv = factor_count)$sv)
      design <- drop_dependent_columns(cbind(full, surrogates))
    }
    test_with_limma(transform_counts(design), design)
  },
  DESeq2 = function() {
    study <- DESeqDataSetFromMatrix(counts, samples, full)
    if (!is.null(offsets)) normalizationFactors(study) <- exp(offsets - rowMeans(offsets))
    results(DESeq(study, "LRT", full = full, reduced = reduced, quiet = TRUE))[, c("pvalue", "padj")]
  },
  # The DyNB paper's comparison: a separate test per time point, requiring a fold change over 2.
  "DESeq2 by time" = function() {
    qvalues <- sapply(unique(samples$time)[-1], function(time) {
      time_mask <- samples$time == time
      study <- DESeqDataSetFromMatrix(counts[, time_mask], samples[time_mask, ], ~condition)
      result <- results(DESeq(study, quiet = TRUE))
      ifelse(is.na(result$padj) | abs(result$log2FoldChange) <= 1, 1, result$padj)
    })
    data.frame(NA, apply(qvalues, 1, min))
  },
  # The baseline of Spies et al. 2019: an exact test per time point, with Bonferroni correction.
  "edgeR by time" = function() {
    study <- calcNormFactors(DGEList(counts, group = samples$condition))
    pvalues <- sapply(unique(samples$time), function(time) {
      time_study <- study[, samples$time == time]
      exactTest(estimateDisp(time_study, model.matrix(~group, time_study$samples)))$table$PValue
    })
    pvalue <- pmin(apply(pvalues, 1, min) * ncol(pvalues), 1)
    data.frame(pvalue, p.adjust(pvalue, "BH"))
  },
  edgeR = function() {
    study <- DGEList(counts)
    study <- if (is.null(offsets)) calcNormFactors(study) else scaleOffset(study, offsets)
    test <- glmQLFTest(glmQLFit(estimateDisp(study, full), full), coef = (ncol(reduced) + 1):ncol(full))
    topTags(test, n = Inf, sort.by = "none")$table[, c("PValue", "FDR")]
  },
  voom = function() {
    spline_df <- min(4, nlevels(samples$stage) - 1)
    design <- model.matrix(~ splines::ns(time, df = spline_df) * condition, samples)
    fit <- eBayes(lmFit(voom(calcNormFactors(DGEList(counts)), design), design))
    top_table <- topTable(fit, coef = find_condition_columns(design), n = Inf, sort.by = "none")
    top_table[, c("P.Value", "adj.P.Val")]
  }
)

seconds <- system.time(result <- fit_functions[[peer]]())[["elapsed"]]
table <- data.frame(gene = rownames(counts), pvalue = result[[1]], qvalue = result[[2]])
write.table(table, arguments[4], sep = "\t", quote = FALSE, row.names = FALSE)
cat(seconds, "\n")
