import com.amazon.randomcutforest.RandomCutForest;
import com.amazon.randomcutforest.config.TransformMethod;
import com.amazon.randomcutforest.parkservices.ThresholdedRandomCutForest;
import com.amazon.randomcutforest.parkservices.state.ThresholdedRandomCutForestMapper;
import java.io.BufferedInputStream;
import java.io.DataInputStream;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.ref.Reference;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.IntToDoubleFunction;

/** Runs AWS's forests on matrices from standard input, and prints one number per line. See ../aws_baseline.py. */
public class AwsBaseline {
    static final int ROUND_COUNT = 4;
    /** The rows that a copied forest processes before it is timed, to refill its bounding box cache. */
    static final int CACHE_REFILL_ROWS = 300;
    static final int JIT_WARM_UP_VALUES = 30_000;
    static final int TREE_COUNT = 50;
    static final int SAMPLE_SIZE = 256;
    static final int SHINGLE_SIZE = 8;
    static final int WINDOW_POINTS = 8192;
    static final long ROW_INTERVAL_S = 60;

    public static void main(String[] args) throws IOException {
        List<double[][]> matrices = readMatrices();
        switch (args[0]) {
            case "forest" -> measureForest(matrices.get(0), Integer.parseInt(args[1]), Integer.parseInt(args[2]));
            case "thresholded" ->
                    measureThresholdedForests(matrices.get(0), Integer.parseInt(args[1]), Integer.parseInt(args[2]));
            case "grades" -> matrices.forEach(AwsBaseline::printGrades);
            default -> throw new IllegalArgumentException("unknown mode " + args[0]);
        }
    }

    static void measureForest(double[][] rows, int warmUpCount, int treeCount) {
        RandomCutForest forest = RandomCutForest.builder()
                .dimensions(rows[0].length).numberOfTrees(treeCount).sampleSize(SAMPLE_SIZE)
                .timeDecay(1.0 / WINDOW_POINTS).randomSeed(0).build();
        float[][] points = new float[rows.length][rows[0].length];
        for (int row = 0; row < rows.length; row++) {
            for (int column = 0; column < rows[row].length; column++) {
                points[row][column] = (float) rows[row][column];
            }
        }
        IntToDoubleFunction scoreAndLearn = row -> {
            double score = forest.getAnomalyScore(points[row]);
            forest.update(points[row]);
            return score;
        };
        for (int row = 0; row < warmUpCount; row++) {
            scoreAndLearn.applyAsDouble(row);
        }
        printTiming(scoreAndLearn, warmUpCount, rows.length);
    }

    /**
     * Warms up one forest and copies it for the other series, because warming up each would take minutes. The series
     * are offset by up to CACHE_REFILL_ROWS rows, so that their tree traversals differ.
     */
    static void measureThresholdedForests(double[][] rows, int warmUpCount, int seriesCount) {
        warmUpJit(rows);
        ThresholdedRandomCutForest[] forests = new ThresholdedRandomCutForest[seriesCount];
        forests[0] = createThresholdedForest(rows[0].length, 0);
        ThresholdedRandomCutForestMapper mapper = new ThresholdedRandomCutForestMapper();
        int processedCount = 0;
        for (int index = seriesCount - 1; index > 0; index--) {
            int copyRow = warmUpCount - CACHE_REFILL_ROWS - index * CACHE_REFILL_ROWS / seriesCount;
            processRows(forests[0], rows, processedCount, copyRow);
            processedCount = copyRow;
            forests[index] = mapper.toModel(mapper.toState(forests[0]));
            processRows(forests[index], rows, copyRow, copyRow + CACHE_REFILL_ROWS);
        }
        processRows(forests[0], rows, processedCount, warmUpCount);
        System.gc();
        printTiming(step -> {
            int row = step / seriesCount - step % seriesCount * CACHE_REFILL_ROWS / seriesCount;
            return forests[step % seriesCount].process(rows[row], ROW_INTERVAL_S * row).getRCFScore();
        }, warmUpCount * seriesCount, rows.length * seriesCount);
        long heapBytesWithForests = measureHeapBytes();
        Arrays.fill(forests, null);
        System.out.println((heapBytesWithForests - measureHeapBytes()) / 1024.0 / seriesCount);
        Reference.reachabilityFence(rows);
    }

    static void processRows(ThresholdedRandomCutForest forest, double[][] rows, int startRow, int endRow) {
        for (int row = startRow; row < endRow; row++) {
            forest.process(rows[row], ROW_INTERVAL_S * row);
        }
    }

    static void warmUpJit(double[][] rows) {
        ThresholdedRandomCutForest forest = createThresholdedForest(rows[0].length, -1);
        for (int row = 0; row < JIT_WARM_UP_VALUES / rows[0].length; row++) {
            forest.process(rows[row % rows.length], ROW_INTERVAL_S * row);
        }
    }

    /** Prints the anomaly grade of each row. The first column is the time in seconds. */
    static void printGrades(double[][] rows) {
        ThresholdedRandomCutForest forest = createThresholdedForest(rows[0].length - 1, 0);
        StringBuilder lines = new StringBuilder();
        for (double[] row : rows) {
            double[] values = Arrays.copyOfRange(row, 1, row.length);
            lines.append(forest.process(values, (long) row[0]).getAnomalyGrade()).append('\n');
        }
        System.out.print(lines);
    }

    static ThresholdedRandomCutForest createThresholdedForest(int columnCount, int seed) {
        return ThresholdedRandomCutForest.builder()
                .dimensions(SHINGLE_SIZE * columnCount).shingleSize(SHINGLE_SIZE).internalShinglingEnabled(true)
                .numberOfTrees(TREE_COUNT).sampleSize(SAMPLE_SIZE).randomSeed(seed)
                .transformMethod(TransformMethod.NORMALIZE).alertOnce(true).autoAdjust(true).build();
    }

    /** Prints the fastest round's microseconds per step, then the mean score. Only this thread's CPU time counts. */
    static void printTiming(IntToDoubleFunction runStep, int startStep, int endStep) {
        int roundLength = (endStep - startStep) / ROUND_COUNT;
        double minRoundNs = Double.MAX_VALUE;
        double scoreSum = 0;
        for (int round = 0; round < ROUND_COUNT; round++) {
            long startNs = ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
            for (int step = startStep + round * roundLength; step < startStep + (round + 1) * roundLength; step++) {
                scoreSum += runStep.applyAsDouble(step);
            }
            minRoundNs = Math.min(minRoundNs, ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() - startNs);
        }
        System.out.println(minRoundNs / 1000 / roundLength);
        System.out.println(scoreSum / ROUND_COUNT / roundLength);
    }

    static long measureHeapBytes() {
        System.gc();
        return ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed();
    }

    static List<double[][]> readMatrices() throws IOException {
        DataInputStream input = new DataInputStream(new BufferedInputStream(System.in));
        List<double[][]> matrices = new ArrayList<>();
        for (int remainingCount = input.readInt(); remainingCount > 0; remainingCount--) {
            double[][] matrix = new double[input.readInt()][input.readInt()];
            for (double[] row : matrix) {
                for (int column = 0; column < row.length; column++) {
                    row[column] = input.readDouble();
                }
            }
            matrices.add(matrix);
        }
        return matrices;
    }
}
