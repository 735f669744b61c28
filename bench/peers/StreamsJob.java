import com.fasterxml.jackson.core.*;
import java.io.*;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.time.LocalDate;
import java.util.*;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.*;

/**
 * The telemetry workload on Kafka Streams, exactly once.
 *
 * <p>A processor folds each minute where it is read, since the DSL would first write every record to another topic.
 * The arguments are how many records there are, the broker, and a name for each run.
 */
public class StreamsJob {
  static final JsonFactory JSON = new JsonFactory();

  static class Minutes implements Processor<byte[], byte[], Void, Void> {
    final long records;
    final CompletableFuture<String> report;
    KeyValueStore<Long, byte[]> open;
    long first, seen, counted, oldest = Long.MAX_VALUE;
    Minutes(long records, CompletableFuture<String> report) { this.records = records; this.report = report; }

    public void init(ProcessorContext<Void, Void> context) { open = context.getStateStore("minutes"); }

    public void process(Record<byte[], byte[]> record) {
      if (seen++ == 0) first = System.nanoTime();
      double celsius = 0;
      long time = 0;
      try (JsonParser p = JSON.createParser(record.value())) {
        p.nextToken();
        for (String name; (name = p.nextFieldName()) != null; ) {
          p.nextToken();
          if (name.equals("temperature_c")) celsius = p.getDoubleValue();
          else if (name.equals("event_time")) time = millis(p.getTextCharacters(), p.getTextOffset());
        }
      } catch (IOException error) { throw new UncheckedIOException(error); }
      add(time / 60_000, celsius);
      boolean isLast = seen == records;
      closeBefore(isLast ? time / 60_000 + 2 : (time - 10_000) / 60_000);
      if (isLast) report.complete(String.format(Locale.ROOT, "{\"records\":%d,\"seconds\":%.3f}", counted, (System.nanoTime() - first) / 1e9));
    }

    /** The accumulator is the count, the sum, the least and the greatest. */
    void add(long minute, double celsius) {
      oldest = Math.min(oldest, minute);
      byte[] stored = open.get(minute);
      ByteBuffer was = stored != null ? ByteBuffer.wrap(stored) : ByteBuffer.allocate(32).putDouble(16, celsius).putDouble(24, celsius);
      open.put(minute, ByteBuffer.allocate(32).putLong(was.getLong(0) + 1).putDouble(was.getDouble(8) + celsius)
          .putDouble(Math.min(was.getDouble(16), celsius)).putDouble(Math.max(was.getDouble(24), celsius)).array());
    }

    void closeBefore(long minute) {
      for (; oldest < minute; oldest++) {
        byte[] closed = open.delete(oldest);
        if (closed != null) counted += ByteBuffer.wrap(closed).getLong(0);
      }
    }
  }

  static int digits(char[] c, int at, int n) { int v = 0; while (n-- > 0) v = v * 10 + c[at++] - '0'; return v; }

  static long millis(char[] c, int o) {
    long day = LocalDate.of(digits(c, o, 4), digits(c, o + 5, 2), digits(c, o + 8, 2)).toEpochDay();
    return (((day * 24 + digits(c, o + 11, 2)) * 60 + digits(c, o + 14, 2)) * 60 + digits(c, o + 17, 2)) * 1000 + digits(c, o + 20, 3);
  }

  public static void main(String[] args) throws Exception {
    long records = Long.parseLong(args[0]);
    for (String name : Arrays.copyOfRange(args, 2, args.length)) {
      CompletableFuture<String> report = new CompletableFuture<>();
      Topology topology = new Topology()
          .addSource("readings", Serdes.ByteArray().deserializer(), Serdes.ByteArray().deserializer(), "device.telemetry")
          .addProcessor("fold", () -> new Minutes(records, report), "readings")
          .addStateStore(Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore("minutes"), Serdes.Long(), Serdes.ByteArray()).withCachingEnabled(), "fold");
      Properties settings = new Properties();
      settings.put("application.id", name);
      settings.put("bootstrap.servers", args[1]);
      settings.put("processing.guarantee", "exactly_once_v2");
      settings.put("commit.interval.ms", "5000");
      settings.put("state.dir", Files.createTempDirectory(new File(".").toPath(), "state").toString());
      try (KafkaStreams streams = new KafkaStreams(topology, settings)) {
        streams.setUncaughtExceptionHandler(error -> {
          report.completeExceptionally(error);
          return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
        streams.start();
        System.out.println(report.get());
      }
    }
  }
}
