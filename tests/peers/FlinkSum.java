import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.List;
import java.util.TreeSet;
import org.apache.flink.api.common.RuntimeExecutionMode;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** Sums 1 to 100,000 by remainder of 3, in two parallel tasks, and writes the sums to the file that is named. */
public class FlinkSum {
  public static void main(String[] args) throws Exception {
    StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment();
    env.setRuntimeMode(RuntimeExecutionMode.BATCH).setParallelism(2);
    List<Tuple2<Long, Long>> sums =
        env.fromSequence(1, 100_000)
            .map(n -> Tuple2.of(n % 3, n), Types.<Tuple2<Long, Long>>TUPLE(Types.LONG, Types.LONG))
            .keyBy(pair -> pair.f0, Types.LONG)
            .sum(1)
            .executeAndCollect(10);
    TreeSet<String> lines = new TreeSet<>();
    sums.forEach(pair -> lines.add(pair.f0 + " " + pair.f1));
    Files.write(Paths.get(args[0]), lines);
  }
}
