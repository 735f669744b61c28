import java.io.IOException;
import java.time.Duration;
import java.util.*;
import org.apache.flink.api.common.eventtime.*;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.serialization.*;
import org.apache.flink.api.common.typeinfo.*;
import org.apache.flink.configuration.*;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.*;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.*;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.windowing.*;
import org.apache.flink.streaming.api.windowing.assigners.*;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/**
 * The telemetry workload and the Nexmark queries on Flink, from Kafka.
 *
 * <p>The arguments are the job, the broker, and a name for each run, which is that of a query's results topic.
 */
public class FlinkKafkaJobs {
  public static class Person { public long id, date_time; public String name; }
  public static class Auction { public long seller, date_time; }
  public static class Bid { public long auction, bidder, price, date_time; public String extra; }
  /** The same without its text, which a query that shuffles would otherwise serialise for nothing. */
  public static class ShortBid { public long auction, bidder, date_time; }
  public static class BidRow { public long auction, bidder, price, time; public String extra; }
  public static class Price { public long auction, price, time; }
  public static class HotAuction { public long auction, bids, time; }
  public static class NewSeller { public long id, time; public String name; }
  public static class Session { public long bidder, bids, time, end; }
  public static class Highest { public List<BidRow> bids = new ArrayList<>(); }

  static final ObjectMapper JSON = new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);
  static final Duration TEN_SECONDS = Duration.ofSeconds(10);
  static volatile long first, last;
  static String broker;
  static StreamExecutionEnvironment env;

  static class FromJson<T> extends AbstractDeserializationSchema<T> {
    final Class<T> type;
    transient ObjectReader reader;
    FromJson(Class<T> type) { super(type); this.type = type; }
    public T deserialize(byte[] value) throws IOException {
      if (first == 0) first = System.nanoTime();
      if (type == TelemetryJob.Reading.class) return type.cast(TelemetryJob.parse(JSON.getFactory(), value));
      if (reader == null) reader = JSON.readerFor(type);
      return reader.readValue(value);
    }
  }

  static class ToJson<T> implements SerializationSchema<T> {
    public byte[] serialize(T row) {
      last = System.nanoTime();
      try { return JSON.writeValueAsBytes(row); } catch (IOException error) { throw new IllegalStateException(error); }
    }
  }

  static class Count<T> implements AggregateFunction<T, Long, Long> {
    public Long createAccumulator() { return 0L; }
    public Long add(T event, Long count) { return count + 1; }
    public Long getResult(Long count) { return count; }
    public Long merge(Long a, Long b) { return a + b; }
  }

  static class KeepHighest implements AggregateFunction<Bid, Highest, Highest> {
    public Highest createAccumulator() { return new Highest(); }
    public Highest add(Bid bid, Highest highest) {
      long price = highest.bids.isEmpty() ? 0 : highest.bids.get(0).price;
      if (bid.price > price) highest.bids.clear();
      if (bid.price >= price) highest.bids.add(row(bid, 1));
      return highest;
    }
    public Highest getResult(Highest highest) { return highest; }
    public Highest merge(Highest a, Highest b) { throw new UnsupportedOperationException(); }
  }

  static <T> DataStream<T> read(String topic, Class<T> type, int lateness, SerializableTimestampAssigner<T> time) {
    KafkaSource<T> source = KafkaSource.<T>builder().setBootstrapServers(broker).setTopics(topic)
        .setStartingOffsets(OffsetsInitializer.earliest()).setBounded(OffsetsInitializer.latest())
        .setProperty("isolation.level", "read_committed").setProperty("max.poll.records", "5000")
        .setValueOnlyDeserializer(new FromJson<>(type)).build();
    return env.fromSource(source, WatermarkStrategy.<T>forBoundedOutOfOrderness(Duration.ofSeconds(lateness)).withTimestampAssigner(time), topic);
  }

  static <T> void write(DataStream<T> rows, String topic) {
    rows.sinkTo(KafkaSink.<T>builder().setBootstrapServers(broker)
        .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE).setTransactionalIdPrefix(topic)
        .setProperty("transaction.timeout.ms", "600000").setProperty("compression.type", "lz4").setProperty("batch.size", "262144")
        .setRecordSerializer(KafkaRecordSerializationSchema.<T>builder().setTopic(topic).setValueSerializationSchema(new ToJson<T>()).build())
        .build());
  }

  static DataStream<Bid> bids() { return read("bids", Bid.class, 4, (bid, t) -> bid.date_time); }
  static DataStream<ShortBid> shortBids() { return read("bids", ShortBid.class, 4, (bid, t) -> bid.date_time); }

  static BidRow row(Bid bid, long rate) {
    BidRow row = new BidRow();
    row.auction = bid.auction; row.bidder = bid.bidder; row.price = bid.price * rate; row.extra = bid.extra; row.time = bid.date_time;
    return row;
  }

  static DataStream<Price> q2() {
    return bids().filter(bid -> bid.auction % 123 == 0).map(bid -> {
      Price row = new Price();
      row.auction = bid.auction; row.price = bid.price; row.time = bid.date_time;
      return row;
    });
  }

  static DataStream<HotAuction> q5() {
    Duration hop = Duration.ofSeconds(2);
    return shortBids().keyBy(bid -> bid.auction).window(SlidingEventTimeWindows.of(TEN_SECONDS, hop))
        .aggregate(new Count<ShortBid>(), new WindowFunction<Long, HotAuction, Long, TimeWindow>() {
          public void apply(Long auction, TimeWindow window, Iterable<Long> count, Collector<HotAuction> out) {
            HotAuction row = new HotAuction();
            row.auction = auction; row.bids = count.iterator().next(); row.time = window.getStart();
            out.collect(row);
          }
        })
        .windowAll(TumblingEventTimeWindows.of(hop))
        .apply(new AllWindowFunction<HotAuction, HotAuction, TimeWindow>() {
          public void apply(TimeWindow window, Iterable<HotAuction> all, Collector<HotAuction> out) {
            long most = 0;
            for (HotAuction row : all) most = Math.max(most, row.bids);
            for (HotAuction row : all) if (row.bids == most) out.collect(row);
          }
        });
  }

  static DataStream<BidRow> q7() {
    return bids().windowAll(TumblingEventTimeWindows.of(TEN_SECONDS)).aggregate(new KeepHighest())
        .flatMap((Highest highest, Collector<BidRow> out) -> highest.bids.forEach(out::collect)).returns(BidRow.class);
  }

  static DataStream<NewSeller> q8() {
    return read("people", Person.class, 4, (person, t) -> person.date_time)
        .coGroup(read("auctions", Auction.class, 4, (auction, t) -> auction.date_time))
        .where(person -> person.id).equalTo(auction -> auction.seller).window(TumblingEventTimeWindows.of(TEN_SECONDS))
        .apply((Iterable<Person> people, Iterable<Auction> auctions, Collector<NewSeller> out) -> {
          if (!auctions.iterator().hasNext()) return;
          for (Person person : people) {
            NewSeller row = new NewSeller();
            row.id = person.id; row.name = person.name; row.time = person.date_time / 10_000 * 10_000;
            out.collect(row);
          }
        }, TypeInformation.of(NewSeller.class));
  }

  static DataStream<Session> q11() {
    return shortBids().keyBy(bid -> bid.bidder).window(EventTimeSessionWindows.withGap(TEN_SECONDS))
        .aggregate(new Count<ShortBid>(), new WindowFunction<Long, Session, Long, TimeWindow>() {
          public void apply(Long bidder, TimeWindow window, Iterable<Long> count, Collector<Session> out) {
            Session row = new Session();
            row.bidder = bidder; row.bids = count.iterator().next(); row.time = window.getStart(); row.end = window.getEnd();
            out.collect(row);
          }
        });
  }

  static void declare(String job, String results) {
    switch (job) {
      case "telemetry" -> TelemetryJob.aggregate(read("device.telemetry", TelemetryJob.Reading.class, 10, (r, t) -> r.time));
      case "q0" -> write(bids().map(bid -> row(bid, 1)), results);
      case "q1" -> write(bids().map(bid -> row(bid, 908)), results);
      case "q2" -> write(q2(), results);
      case "q5" -> write(q5(), results);
      case "q7" -> write(q7(), results);
      case "q8" -> write(q8(), results);
      case "q11" -> write(q11(), results);
      default -> throw new IllegalArgumentException("there is no job " + job);
    }
  }

  public static void main(String[] args) throws Exception {
    broker = args[1];
    for (String name : Arrays.copyOfRange(args, 2, args.length)) {
      Configuration config = new Configuration();
      config.set(PipelineOptions.OBJECT_REUSE, true);
      config.set(PipelineOptions.GENERIC_TYPES, !args[0].startsWith("q"));
      config.set(RestartStrategyOptions.RESTART_STRATEGY, "none");
      config.set(CheckpointingOptions.CHECKPOINTS_DIRECTORY, new java.io.File("checkpoints").toURI().toString());
      env = StreamExecutionEnvironment.createLocalEnvironment(1, config);
      env.enableCheckpointing(5000);
      first = last = TelemetryJob.last = TelemetryJob.counted = 0;
      declare(args[0], name);
      env.execute();
      double seconds = (Math.max(last, TelemetryJob.last) - first) / 1e9;
      System.out.printf(Locale.ROOT, "{\"records\":%d,\"seconds\":%.3f}%n", TelemetryJob.counted, seconds);
    }
    System.exit(0);
  }
}
