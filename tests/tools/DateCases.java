// Writes tests/data/dates.tsv: what java.time writes by a pattern, and reads back from that.
//
//     java tests/tools/DateCases.java [COUNT] > tests/data/dates.tsv
import java.time.*;
import java.time.format.*;
import java.time.temporal.*;
import java.util.*;

public class DateCases {
    static final String[] ZONES = {"UTC", "Europe/Paris", "America/St_Johns", "Asia/Kathmandu",
                                   "Australia/Lord_Howe", "America/Sao_Paulo"};
    static final String[] DATES = {"yyyy-MM-dd", "yyyyMMdd", "yyMMdd", "d/M/yyyy", "M/d/yy", "dd.MM.uuuu",
                                   "ddMMMyyyy", "MMMM d, yyyy", "EEE, d MMM yyyy", "EEEE dd MMMM yy",
                                   "yyyy-DDD", "yyyy.D", "YYYY-'W'ww-e", "MMM ppd yyyy", "''yy MM dd"};
    static final String[] TIMES = {"HH:mm", "HHmmss", "H:m:s", "HH:mm:ss.SSS", "HH:mm:ss,SSSSSS", "HH",
                                   "HHmmssSSS", "h:mm a", "hh:mm:ss a", "K:mm a", "kk:mm", "HH:mm[:ss]",
                                   "HH'h'mm", "HH:mm:ss.S", "h 'o''clock' a"};
    static final String[] JOINTS = {" ", "'T'", "_", " 'at' ", ":"};
    static final String[] OFFSETS = {"", "", "X", "XX", "XXX", " xx", " xxx", "Z", " ZZZZ", "ZZZZZ", " O",
                                     " OOOO", " VV", "XXX'['VV']'"};
    static final Random random = new Random(1);

    static String any(String[] choices) {
        return choices[random.nextInt(choices.length)];
    }

    public static void main(String[] arguments) {
        System.out.println("zone\tpattern\twritten\ttext\tread");
        for (int left = arguments.length > 0 ? Integer.parseInt(arguments[0]) : 400; left > 0; left--) {
            ZoneId zone = ZoneId.of(any(ZONES));
            String pattern = any(DATES) + any(JOINTS) + any(TIMES) + any(OFFSETS);
            // This locale has English names and ISO weeks.
            DateTimeFormatter format = DateTimeFormatter.ofPattern(
                pattern, Locale.forLanguageTag("en-US-u-fw-mon-rg-gbzzzz"));
            Instant time = Instant.ofEpochMilli(946771200000L + (long)(random.nextDouble() * 7.5e11));
            String text = format.format(time.atZone(zone));
            TemporalAccessor fields = format.parse(text);
            ZoneId named = fields.query(TemporalQueries.offset());
            Instant read = LocalDateTime.from(fields).atZone(named != null ? named : zone).toInstant();
            System.out.printf("%s\t%s\t%d\t%s\t%d%n", zone, pattern, time.toEpochMilli(), text,
                              read.toEpochMilli());
        }
    }
}
