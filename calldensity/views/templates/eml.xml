<?xml version="1.0" encoding="UTF-8"?>
<eml:eml xmlns:eml="https://eml.ecoinformatics.org/eml-2.2.0" packageId="{{ id }}" system="calldensity" xml:lang="en">
  <dataset>
    <title>Verified acoustic records, {{ events.eventDate.min() }} to {{ events.eventDate.max() }}</title>
    <creator><positionName>The survey's owner</positionName></creator>
    <pubDate>{{ today }}</pubDate>
    <abstract><para>{{ protocol }}. An event is one local day's analysed audio at one site, and an occurrence is a clip in which listeners heard a call. Only some clips were heard, and most were chosen for their scores. So an event without a record is no absence, and the number of records measures no abundance.</para></abstract>
    <coverage>
      <temporalCoverage><rangeOfDates><beginDate><calendarDate>{{ events.eventDate.min() }}</calendarDate></beginDate><endDate><calendarDate>{{ events.eventDate.max() }}</calendarDate></endDate></rangeOfDates></temporalCoverage>
      <taxonomicCoverage><generalTaxonomicCoverage>The species that were sought in every event.</generalTaxonomicCoverage>
      {%- for name, scientific in sought.items() %}
        <taxonomicClassification><taxonRankValue>{{ scientific or name }}</taxonRankValue><commonName>{{ name }}</commonName></taxonomicClassification>
      {%- endfor %}
      </taxonomicCoverage>
    </coverage>
    <contact><positionName>The survey's owner</positionName></contact>
  </dataset>
</eml:eml>
