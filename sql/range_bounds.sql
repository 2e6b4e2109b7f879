-- Cuts an answer into {steps} ranges of about equal size, a row each: low is inclusive, high exclusive, NULL open.
-- The quantiles come from a sample, which takes little memory and suits ids of every type.
SELECT low, high
FROM (
    SELECT
        arraySort(groupArraySample(10000, 1)(id)) AS sample,
        arrayFilter(place -> place > 0, arrayDistinct(
            arrayMap(step -> intDiv(step * length(sample), {steps:UInt32}), range({steps:UInt32})))) AS places,
        arrayMap(place -> toNullable(sample[place + 1]), places) AS cuts
    FROM executable('clickwit-udf events --format Native', Native, 'id ' || {id_type:String},
        (SELECT {query:String}, clickwit_key_events()), SETTINGS check_exit_code = 1, command_read_timeout = 310000)
)
ARRAY JOIN arrayPushFront(cuts, NULL) AS low, arrayPushBack(cuts, NULL) AS high;
